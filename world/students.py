"""The settings of students that every game shares: their learner and their transfer method."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from broker.message import WORLD
from world.config.scenario import MAX_STEPS, Scenario, merge_tables
from world.config.stages import EpisodicCurriculum
from world.dqn_memory import InputSize
from world.games import get_game_spec, get_role
from world.learners import (
    LEARNERS,
    DqnSettings,
    FalconSettings,
    LearnerSettings,
    LearnerSpec,
    MlpSettings,
    TableSettings,
)
from world.scenarios.loading import validate_settings
from world.scenarios.seat_settings import check_seat_settings, describe_group
from world.transfer import METHODS, TransferSettings

_LOG_BYTES_PER_EPISODE = 200  # an estimate for one evader, which assumes ten steps per episode


class StudentScenario(Scenario):
    """A game's subclass must add `exploration` to the `part` of its students."""

    effect_rules = "world.effects.shared:STUDENT_RULES"
    has_partners: ClassVar[bool] = True  # whether the game can seat several students
    has_contended_cells: ClassVar[bool] = False  # whether two students can contend for a cell
    # Whether success is part of the task. If it is only a score, no built-in learner reads it.
    trains_on_success: ClassVar[bool] = True

    steps: int = Field(default=0, ge=0, le=MAX_STEPS)
    """In place of episodes: train for so many steps in the last stage. One move of all seats is one
    step. 0 counts episodes."""
    samples: int = Field(default=600, ge=1, le=60_000)
    """Steps in a batch, on which the MLP trains."""
    learner: LearnerSettings = Field(default_factory=LearnerSettings)
    falcon: FalconSettings = Field(default_factory=FalconSettings)
    table: TableSettings = Field(default_factory=TableSettings)
    dqn: DqnSettings = Field(default_factory=DqnSettings)
    transfer: TransferSettings = Field(default_factory=TransferSettings)
    seats: dict[str, dict[str, Any]] | None = None
    """By seat or role, its own settings of the learner, of exploration and of the method."""

    @model_validator(mode="after")
    def _check_transfer(self) -> Self:
        transfer = self.transfer
        requirement = METHODS[transfer.method].requirement if transfer.method in METHODS else ""
        partner_settings = {
            f"method = {transfer.method!r}": requirement == "partners",
            "endings": transfer.endings,
            "intents": transfer.intents,
        }
        for name, is_enabled in partner_settings.items():
            if is_enabled and not self.has_partners:
                raise ValueError(
                    f"transfer.{name} needs partners, and a {self.evader} in {self.game} has none"
                )
        if requirement == "a teacher" and self.minds.use != "teacher":
            raise ValueError(
                f"transfer.method = {transfer.method!r} needs a trained teacher; "
                'give minds.load, and minds.use = "teacher"'
            )
        if self.minds.use == "teacher" and requirement == "partners":
            raise ValueError(
                f'with transfer.method = {transfer.method!r} nobody asks minds.use = "teacher"; '
                "choose a method that does, such as early"
            )
        if self.minds.use == "mentor" and len(self.stages()) == 1:
            raise ValueError(
                'minds.use = "mentor" needs a curriculum, as the minds replace its earlier stages; '
                'set curriculum.stages, or minds.use = "teacher" and a transfer.method'
            )
        if self.minds.use == "teacher" and len(self.stages()) > 1:
            raise ValueError('a curriculum has its own mentor, so minds.use cannot be "teacher"')
        if transfer.intents and not self.has_contended_cells:
            raise ValueError(f"transfer.intents needs places to announce, which {self.game} lacks")
        if transfer.intents and not self.clock.talk_rounds:
            raise ValueError("transfer.intents needs clock.talk_rounds of at least 1")
        return self

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        evaluation = self.evaluation
        key = "evaluation.every_steps" if evaluation.every_steps else "evaluation.every"
        if (self.steps or evaluation.every_steps) and not (
            spec := get_game_spec(self.game)
        ).step_game:
            setting = f"steps = {self.steps}" if self.steps else f"{key} = {evaluation.interval}"
            raise ValueError(
                f"{setting} is not supported, as {self.game} counts {spec.episode_unit}; "
                f"set {spec.episode_unit if self.steps else 'evaluation.every'} instead"
            )
        if evaluation.every_steps and not self.steps:
            raise ValueError(
                f"{key} = {evaluation.interval} counts steps, but this run counts episodes; "
                "set steps, or set evaluation.every and evaluation.every_steps = 0"
            )
        if self.steps and evaluation.every and not evaluation.every_steps:
            raise ValueError(
                f"{key} = {evaluation.interval} counts episodes, but steps = {self.steps}; "
                "set evaluation.every_steps, or evaluation.every = 0 for no evaluation"
            )
        if isinstance(curriculum := getattr(self, "curriculum", None), EpisodicCurriculum):
            curriculum.check_length_units(self.counts_steps())
        if evaluation.interval > (length := self.list_stage_lengths()[-1]):
            raise ValueError(
                f"{key} = {evaluation.interval} would never come, as training ends after {length}"
            )
        return self

    def counts_steps(self) -> bool:
        return self.steps > 0

    def list_step_budgets(self) -> list[int]:
        """Return the steps of each stage, in a scenario that sets `steps`."""
        earlier_count = len(self.stages()) - 1
        if not earlier_count or self.minds.use == "mentor":
            return [*[0] * earlier_count, self.steps]
        curriculum: EpisodicCurriculum = self.curriculum  # type: ignore[attr-defined]
        return [*curriculum.list_step_budgets(earlier_count), self.steps]

    def list_stage_lengths(self) -> list[int]:
        """Return each stage's length in steps, episodes or batches; 0 if it is not played."""
        if self.steps:
            return self.list_step_budgets()
        return [stage.get("episodes", stage.get("batches", 0)) for stage in self.stages()]

    @abstractmethod
    def stages(self) -> list[dict[str, Any]]:
        """Return each stage's settings and length in `episodes` or `batches`, the target last."""

    def get_input_size(self, seat: str) -> InputSize | None:
        """Return the size of what the learner in `seat` reads, or None if it is not known."""
        return None

    @property
    def learner_spec(self) -> LearnerSpec:
        return LEARNERS.get(self.learner.kind, LearnerSpec(""))

    def resolve_for_seat(self, seat: str) -> Self:
        if not self.seats:
            return self
        table = merge_tables(self.seats.get(get_role(seat), {}), self.seats.get(seat, {}))
        shared = self.model_dump(exclude_none=True, exclude={"seats"})
        return validate_settings(type(self), merge_tables(shared, table), f"seats.{seat}")

    def describe_seat(self, seat: str) -> dict[str, Any]:
        return super().describe_seat(seat) | (describe_group(self, seat) if self.seats else {})

    def check_seat_settings(self) -> None:
        if self.seats:
            check_seat_settings(self)

    def count_mentors(self) -> int:
        return int(len(self.stages()) > 1 or self.minds.use == "teacher")

    def get_loaded_stage(self) -> int:
        """Return the index of the stage that a loaded mind has learned, or continues to learn."""
        return len(self.stages()) - 2 if self.minds.use == "mentor" else 0

    def student_part(self) -> dict[str, Any]:
        """Return the settings that every game sends its students and their mentor."""
        shared_keys = {"label", "samples", "learner", "falcon", "table", "dqn", "transfer", "minds"}
        stages = self.stages()
        return self.model_dump(include=shared_keys, exclude_none=True) | {
            "stages": stages,
            "mlp_stages": [self.get_mlp_settings(stage) for stage in stages],
            "loaded_stage": self.get_loaded_stage(),
            **({"step_budgets": self.list_step_budgets()} if self.steps else {}),
            "evaluated": self.evaluation.interval > 0,
            "team": len(self.list_evaders()),
            "trains_on_success": self.trains_on_success,
        }

    def get_mlp_settings(self, stage: dict[str, Any]) -> dict[str, Any]:
        """Return the MlpSettings of `stage`, as plain data."""
        return self.learner.model_dump(include=set(MlpSettings.model_fields))

    def describe_learner_shape(self) -> str:
        """Describe the learner that a saved mind must match."""
        shapes = {
            "dqn": f"a deep Q-network with hidden layers {self.dqn.hidden}",
            "falcon": f"{'whole' if self.falcon.learning_rate == 1 else 'fractional'} weights",
            "mlp": f"{self.learner.hidden} hidden units",
            "table": "a table",
        }
        return shapes.get(self.learner.kind, f"the learner {self.learner.kind}")

    def get_run_key(self) -> tuple[Any, ...]:
        """Add the learners to the run key, as a seat has one learner for all its lanes."""
        learner_params = "" if self.learner.kind in LEARNERS else repr(self.params)
        keys_by_seat = {
            name: self.resolve_for_seat(name).get_run_key() for name in sorted(self.seats or ())
        }
        shared_key = keys_by_seat and self.resolve_for_seat(WORLD).get_run_key()
        differing = [(name, key) for name, key in keys_by_seat.items() if key != shared_key]
        learners = self.learner.kind, learner_params, *differing
        return *super().get_run_key(), self.counts_steps(), *learners

    def describe_mind_shape(self, saving: bool) -> str:
        return self.describe_learner_shape()

    def estimate_log_bytes(self) -> int:
        episode_count = sum(stage["episodes"] for stage in self.stages())
        return _LOG_BYTES_PER_EPISODE * len(self.list_evaders()) * episode_count

    def get_code_names(self, role: str) -> set[str]:
        custom_names = {self.learner.kind} - LEARNERS.keys() | {
            self.transfer.method
        } - METHODS.keys()
        has_learner = role in ("mentor", *map(get_role, self.list_evaders()))
        return super().get_code_names(role) | (custom_names if has_learner else set())
