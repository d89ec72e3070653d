"""The settings of a curriculum's earlier stages, which override those of the target task."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_serializer, model_validator

from world.config.scenario import MAX_STEPS, Settings, expand_dotted_keys

MAX_EARLIER_STAGES = 64
Episodes = Annotated[int, Field(ge=1, le=10_000_000)]


class Stage(Settings):
    """A subclass has a field for each section that it overrides, of that section's type or None.

    Only the keys that were given count, and only those are stored.
    """

    short_keys: ClassVar[tuple[str, ...]] = ()  # fields that abbreviate `world.KEY`
    fixed_keys: ClassVar[dict[str, str]] = {}  # keys of `world` that no stage may set, and why

    @model_validator(mode="before")
    @classmethod
    def _expand_dotted_keys(cls, table: Any) -> Any:
        has_text_keys = isinstance(table, dict) and all(isinstance(key, str) for key in table)
        return expand_dotted_keys(table) if has_text_keys else table

    @model_validator(mode="after")
    def _check_world_keys(self) -> Self:
        for key in self.get_overrides("world"):
            if key in self.fixed_keys:
                raise ValueError(f"a stage cannot set world.{key}, as {self.fixed_keys[key]}")
            if key in self.short_keys and getattr(self, key) not in (None, {}):
                raise ValueError(f"{key} and world.{key} are the same setting; give one of them")
        return self

    @field_serializer("world", "attacker", check_fields=False)
    def _serialize_section(self, section: Settings | None) -> dict[str, Any] | None:
        return section.model_dump(exclude_unset=True) if section else None

    def get_overrides(self, section_name: str) -> dict[str, Any]:
        section = getattr(self, section_name)
        return section.model_dump(exclude_unset=True) if section else {}

    def get_world_overrides(self) -> dict[str, Any]:
        short_values = self.model_dump(include=set(self.short_keys), exclude_none=True)
        return short_values | self.get_overrides("world")


class EpisodicStage(Stage):
    episodes: Episodes | None = None
    """By default, curriculum.episodes."""
    steps: int | None = Field(default=None, ge=1, le=MAX_STEPS)
    """In place of episodes, in a run that sets steps. By default, curriculum.steps."""


class EpisodicCurriculum(Settings):
    """The settings that the curricula of games with episodes share."""

    stages: list[Any]  # of a subclass of EpisodicStage
    steps: int = Field(default=0, ge=0, le=MAX_STEPS)
    """Steps in each earlier stage, in a run that sets steps."""

    def check_length_units(self, counts_steps: bool) -> None:
        """Raise ValueError if a stage's length is not in the unit of the run."""
        for index, stage in enumerate(self.stages):
            name = f"curriculum.stages[{index}]"
            if counts_steps and stage.episodes:
                raise ValueError(
                    f"{name}.episodes = {stage.episodes} counts episodes, but this run sets steps; "
                    "give the stage steps instead"
                )
            if stage.steps and not counts_steps:
                raise ValueError(
                    f"{name}.steps = {stage.steps} counts steps, but this run counts episodes; "
                    "set steps too, or for an episode's time limit give the stage world.steps"
                )

    def list_step_budgets(self, earlier_stage_count: int) -> list[int]:
        """Return the steps of each earlier stage. Raise ValueError if one has none."""
        budgets = [stage.steps or self.steps for stage in self.stages]
        budgets = budgets or [self.steps] * earlier_stage_count
        if not all(budgets):
            raise ValueError(
                f"stage {budgets.index(0)} of the curriculum has no length in steps, which a run "
                "that sets steps needs; set curriculum.steps, or give the stage steps"
            )
        return budgets
