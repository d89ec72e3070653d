"""A minefield scenario: the field, the navigators' methods and the predators."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from world.config.scenario import Fraction, Settings, build_curriculum
from world.config.stages import MAX_EARLIER_STAGES, Episodes, EpisodicCurriculum, EpisodicStage
from world.dqn_memory import InputSize
from world.games import get_role
from world.learners import (
    ExplorationSettings,
    FalconSettings,
    migrate_vigilance,
)
from world.minefield.predators import PredatorSettings, list_model_sources, migrate_shared_models
from world.minefield.rows import ACTIONS, NAVIGATOR_STATE
from world.prediction import PredictionSettings, needs_demonstrations
from world.students import StudentScenario

Size = Annotated[int, Field(ge=3, le=120)]
Mines = Annotated[int, Field(ge=0)]
Predators = Annotated[int, Field(ge=0, le=64)]

_MAX_STAGES = MAX_EARLIER_STAGES + 1
_MIN_SHRUNK_SIZE = 6


class WorldSettings(Settings):
    size: Size = 12
    """Cells along each side of the field."""
    mines: Mines = 6
    """Mines on the field."""
    navigators: int = Field(default=3, ge=1, le=64)
    """Tanks that seek the target."""
    predators: Predators = 3
    """Tanks that hunt them."""
    steps: int = Field(default=30, ge=1, le=10_000)
    """Steps until a mission times out."""
    reward: Literal["target", "distance"] = "target"
    """1 at the target and 0 elsewhere, or 1 / (1 + distance to it) on every step."""

    def compute_mine_capacity(self) -> int:
        return self.size**2 - self.navigators - self.predators - 1


class SensingFalconSettings(FalconSettings):
    mine_reach: int = Field(default=120, ge=1, le=120)
    """Mines and walls further away than this are left out of the state."""
    tank_sonars: bool = True
    """Whether the navigator and predator sonars are part of the state."""


class StageSettings(EpisodicStage):
    """What an earlier stage changes in the target task."""

    short_keys = ("size", "mines", "predators")
    fixed_keys: ClassVar = {"navigators": "all stages need the same students"}

    world: WorldSettings | None = None
    size: Size | None = None
    mines: Mines | None = None
    predators: Predators | None = None


class CurriculumSettings(EpisodicCurriculum):
    rule: Literal["none", "remove-predator", "remove-mines", "shrink-field"] = "none"
    """Makes easier stages from the target: one predator, two mines or two cells a side fewer."""
    stages: list[StageSettings] = Field(default=[], max_length=MAX_EARLIER_STAGES)
    """Or list the earlier stages, as in [{episodes = 500, world.predators = 0}]."""
    episodes: Episodes = 1000
    """Missions in each earlier stage."""
    phi: Fraction = 0.4
    """The transfer rate: the chance of asking the mentor in a state like those it knows."""


class MinefieldScenario(StudentScenario):
    evader = "navigator"
    pursuer = "predator"
    has_contended_cells = True
    effect_rules = "world.minefield.effects:RULES"

    episodes: Episodes = 5000
    """Missions to play; in a curriculum, in the last stage."""
    world: WorldSettings = Field(default_factory=WorldSettings)
    falcon: SensingFalconSettings = Field(default_factory=SensingFalconSettings)
    exploration: ExplorationSettings = Field(default_factory=ExplorationSettings)
    prediction: PredictionSettings = Field(default_factory=PredictionSettings)
    predator: PredatorSettings = Field(default_factory=PredatorSettings)
    curriculum: CurriculumSettings = Field(default_factory=CurriculumSettings)

    @model_validator(mode="after")
    def _check_minefield_stages(self) -> Self:
        if self.curriculum.rule != "none" and self.curriculum.stages:
            raise ValueError("give curriculum.rule or curriculum.stages, not both")
        _check_capacity("world", self.world)
        tasks = self._list_stage_tasks()
        if len(tasks) > _MAX_STAGES:
            raise ValueError(f"curriculum.rule makes {len(tasks)} stages (at most {_MAX_STAGES})")
        for index, task in enumerate(tasks):
            _check_capacity(f"curriculum.stages[{index}]", task)
        return self

    @classmethod
    def migrate_table(cls, table: dict[str, Any], format: int) -> dict[str, Any]:
        match table:  # only a table that a run stored has all of these
            case {
                "transfer": {"method": method, "ae_threshold": _} as transfer,
                "falcon": {"vigilance": _} as falcon,
                "predator": {"vigilance": _} as predator,
                "prediction": {"candidates": list(candidates)},
            } if format == 1:
                if method == "ae":
                    table["transfer"] = {"ae_advice": "adopt", **transfer}
                for name, section in (("falcon", falcon), ("predator", predator)):
                    table[name]["vigilance"] = migrate_vigilance(section["vigilance"])
                candidates[:] = map(migrate_vigilance, candidates)
        if format <= 2:
            migrate_shared_models(table)
        return super().migrate_table(table, format)

    def _list_stage_tasks(self) -> list[WorldSettings]:
        listed_tasks = [
            self.world.model_copy(update=stage.get_world_overrides())
            for stage in self.curriculum.stages
        ]
        return listed_tasks + build_curriculum(self.world, self._simplify_task)

    def _simplify_task(self, task: WorldSettings) -> WorldSettings | None:
        match self.curriculum.rule:
            case "remove-predator" if task.predators:
                return task.model_copy(update={"predators": task.predators - 1})
            case "remove-mines" if task.mines:
                return task.model_copy(update={"mines": max(task.mines - 2, 0)})
            case "shrink-field" if task.size - 2 >= _MIN_SHRUNK_SIZE:
                smaller = task.model_copy(update={"size": task.size - 2})
                return smaller if smaller.mines <= smaller.compute_mine_capacity() else None
        return None

    def stages(self) -> list[dict[str, Any]]:
        """Return each stage's world settings and length, the target last."""
        tasks, curriculum = self._list_stage_tasks(), self.curriculum
        lengths = [stage.episodes or curriculum.episodes for stage in curriculum.stages]
        lengths = [*(lengths or [curriculum.episodes] * (len(tasks) - 1)), self.episodes]
        if self.minds.use == "mentor":
            lengths[:-1] = [0] * (len(tasks) - 1)
        return [
            task.model_dump() | {"episodes": length}
            for task, length in zip(tasks, lengths, strict=True)
        ]

    def get_input_size(self, seat: str) -> InputSize:
        return InputSize(NAVIGATOR_STATE, NAVIGATOR_STATE, ACTIONS)

    def roles(self) -> dict[str, int]:
        tasks = self._list_stage_tasks()
        return {
            "navigator": self.world.navigators,
            "predator": max(task.predators for task in tasks),
            "mentor": self.count_mentors(),
        }

    def part(self, role: str) -> dict[str, Any]:
        models = self.prediction.list_models()
        shared = {"label": self.label, "stages": self.stages()}
        if role == "predator":
            has_learned_model = any(map(needs_demonstrations, models))
            grants = {
                "model": "true" in models,
                "demonstrations": has_learned_model or self.prediction.select != "all",
            }
            return shared | {"predator": self.predator.model_dump(), "grants": grants}
        student_keys = {"exploration", "prediction", "curriculum"}
        part = self.student_part() | self.model_dump(include=student_keys, exclude_none=True)
        part["prediction"]["candidates"] = models
        return part | {"model_sources": list_model_sources(self)}

    def describe_seat(self, seat: str) -> dict[str, Any]:
        """A predator that is not a source of models has no `grants`."""
        description = super().describe_seat(seat)
        if get_role(seat) == "predator" and seat not in list_model_sources(self):
            description["grants"] = dict.fromkeys(description["grants"], False)
        return description

    def describe_mind_shape(self, saving: bool) -> str:
        falcon = self.falcon
        description = f"navigators with {self.describe_learner_shape()}"
        if falcon.mine_reach < 120:
            description += f", falcon.mine_reach {falcon.mine_reach}"
        if not falcon.tank_sonars:
            description += ", no falcon.tank_sonars"
        return description

    def estimate_log_bytes(self) -> int:
        advice_factor = 1 if self.transfer.method == "none" else 1.5
        total = 0.0
        for stage, length in zip(self.stages(), self.list_stage_lengths(), strict=True):
            tank_count = stage["navigators"] + stage["predators"]
            steps = length * (1 if self.steps else min(stage["steps"], 0.7 * stage["size"]))
            nearby_tank_count = (tank_count - 1) * min(1, 80 / stage["size"] ** 2)
            total += steps * tank_count * (14 + 2 * nearby_tank_count) * advice_factor
        return int(total)


def _check_capacity(name: str, task: WorldSettings) -> None:
    field, tank_count = f"{task.size} x {task.size} field", task.navigators + task.predators
    if task.compute_mine_capacity() < 0:
        raise ValueError(f"{name}.size: a {field} is too small for {tank_count} tanks and a target")
    if task.mines > task.compute_mine_capacity():
        raise ValueError(
            f"{name}.mines = {task.mines} does not fit a {field} with {tank_count} tanks "
            f"(at most {task.compute_mine_capacity()})"
        )
