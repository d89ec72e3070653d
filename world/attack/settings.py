"""An attack-avoidance scenario: the game, the learner's methods and its curriculum."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from world.attack.rows import ACTIONS, MAX_ATTACKERS
from world.config.scenario import Fraction, Name, Settings, build_curriculum
from world.config.stages import MAX_EARLIER_STAGES, Stage
from world.dqn_memory import InputSize
from world.learners import AdamSettings, LearnerSettings
from world.students import StudentScenario

Attackers = Annotated[int, Field(ge=0, le=MAX_ATTACKERS)]
Batches = Annotated[int, Field(ge=0, le=10_000_000)]
Gain = Annotated[float, Field(ge=0, le=100)]

# By number of attackers, as in the paper.
PAPER_HIDDEN_UNITS = (7, 10, 14, 19)
PAPER_BATCHES = (300, 6000, 6000, 6000)


class WorldSettings(Settings):
    attackers: Attackers = 3
    """Attackers in the target task."""
    steps: int = Field(default=100, ge=1, le=10_000)
    """Steps until a game is lost on time."""


class AttackerSettings(Settings):
    wander: Fraction = 0.1
    """The chance of a random move in place of one towards the learner."""


class StateSettings(Settings):
    kind: Literal["paper", "offsets"] = "paper"
    """For each attacker: its inverse distances to learner and goal, or its offset / distance^2."""
    near_gain: Gain = 1.0
    """Multiplies the inverse distance to the learner, or the offsets."""
    near_centre: Fraction = 0.0
    """Taken from the inverse distance to the learner first."""
    goal_gain: Gain = 8.0
    """Multiplies the inverse distance to the goal."""
    goal_centre: Fraction = 0.0
    """Taken from the inverse distance to the goal first."""


class AdamAloneSettings(AdamSettings):
    weight_decay: Fraction = 0.05
    """As in learner.adam."""
    bootstrap: Literal["sarsa", "max"] = "sarsa"
    """As in learner.adam."""
    hurry: Fraction = 0.015
    """As in learner.adam."""


class AttackLearnerSettings(LearnerSettings):
    kind: Name = "mlp"
    """mlp, falcon, table, or a name that --code binds to a Learner of your own."""
    hidden: int = Field(default=0, ge=0, le=256)
    """mlp: hidden units; 0 for the paper's 7, 10, 14 and 19, by the number of attackers."""
    epsilon: Fraction = 0.1
    """The chance of a random action."""
    discount: Fraction = 1.0
    """mlp: the discount factor, gamma."""
    adam_alone: AdamAloneSettings = Field(default_factory=AdamAloneSettings)
    """In place of learner.adam, for the stage with no attackers."""

    def get_hidden_unit_count(self, attackers: int) -> int:
        return self.hidden or PAPER_HIDDEN_UNITS[attackers]


class StageSettings(Stage):
    """What an earlier stage changes in the target task."""

    short_keys = ("attackers",)

    world: WorldSettings | None = None
    attacker: AttackerSettings | None = None
    attackers: Attackers | None = None
    batches: Batches | None = None
    phi: Fraction | None = None


class CurriculumSettings(Settings):
    rule: Literal["none", "remove-attacker"] = "none"
    """Makes easier stages from the target, each with one attacker fewer."""
    stages: list[StageSettings] = Field(default=[], max_length=MAX_EARLIER_STAGES)
    """Or list earlier stages, as in [{attackers = 0}, {batches = 90, attacker.wander = 0.8}]."""
    phi: Fraction = 0.4
    """The last stage's transfer rate: the chance of asking the mentor in a state like its own."""
    earlier_phi: Fraction = 0.4
    """The transfer rate of earlier stages, unless they list a phi."""
    similar_beyond: float = Field(default=3.0, ge=0, le=100)
    """A state is similar if the attackers that the mentor never met are further, in cells."""
    self_paced: bool = False
    """The learner sets phi and ends stages itself, and `batches` is for all stages together."""
    window: int = Field(default=50, ge=1, le=10_000_000)
    """Self-paced: the batches over which it judges its share of wins."""
    least_gain: Fraction = 0.02
    """Self-paced: it moves on once it wins most games and a window gains less than this."""


class AttackScenario(StudentScenario):
    evader = "learner"
    pursuer = "attacker"
    has_partners = False
    effect_rules = "world.attack.effects:RULES"

    batches: Batches = 0
    """Batches in each stage; 0 for the paper's 300 with no attacker and 6,000 with any."""
    boards: int = Field(default=60, ge=1, le=250)
    """Games that a lane plays side by side to fill a batch; 1 is the paper read literally."""
    world: WorldSettings = Field(default_factory=WorldSettings)
    attacker: AttackerSettings = Field(default_factory=AttackerSettings)
    state: StateSettings = Field(default_factory=StateSettings)
    learner: AttackLearnerSettings = Field(default_factory=AttackLearnerSettings)
    curriculum: CurriculumSettings = Field(default_factory=CurriculumSettings)

    @model_validator(mode="after")
    def _check_attack_stages(self) -> Self:
        curriculum, tasks = self.curriculum, self._list_stage_tasks()
        if self.samples % self.boards:
            raise ValueError(f"boards = {self.boards} should divide samples = {self.samples}")
        if curriculum.rule != "none" and curriculum.stages:
            raise ValueError("give curriculum.rule or curriculum.stages, not both")
        counts = [stage["attackers"] for stage in self.stages()]
        if counts != sorted(counts):
            raise ValueError(
                f"the stages have {', '.join(map(str, counts))} attackers, the last from "
                "world.attackers; expected no more attackers in a stage than in the next, as its "
                "mentor must be shown as many as it trained with"
            )
        if self._loads_minds_for("mentor") and curriculum.self_paced:
            raise ValueError('minds.use = "mentor" needs a curriculum that is not self-paced')
        if curriculum.self_paced and self.batches < len(tasks):
            raise ValueError(
                f"curriculum.self_paced needs batches of at least {len(tasks)}, not {self.batches}"
            )
        if curriculum.self_paced and any(task.batches or task.phi is not None for task in tasks):
            raise ValueError("with curriculum.self_paced, a stage lists no batches or phi")
        return self

    def _loads_minds_for(self, use: str) -> bool:
        return bool(self.minds.load) and self.minds.use == use

    def _list_stage_tasks(self) -> list[StageSettings]:
        target = StageSettings(attackers=self.world.attackers)
        if self._loads_minds_for("evaluate"):
            return [target]
        return [*self.curriculum.stages, *build_curriculum(target, self._simplify_task)]

    def _simplify_task(self, task: StageSettings) -> StageSettings | None:
        if self.curriculum.rule == "remove-attacker" and task.attackers:
            return StageSettings(attackers=task.attackers - 1)
        return None

    def stages(self) -> list[dict[str, Any]]:
        """Return each stage's world settings, batches, phi and hidden units, the target last.

        Stages that a loaded mentor replaces have no batches. Self-paced ones share one budget.
        """
        tasks, stages = self._list_stage_tasks(), []
        for index, task in enumerate(tasks):
            is_last = index == len(tasks) - 1
            world = self.world.model_dump() | task.get_world_overrides()
            batches = task.batches or self.batches or PAPER_BATCHES[world["attackers"]]
            phi = self.curriculum.phi if is_last else self.curriculum.earlier_phi
            stages.append(
                {
                    **world,
                    "batches": 0 if self._loads_minds_for("mentor") and not is_last else batches,
                    "phi": 0.0 if index == 0 else phi if task.phi is None else task.phi,
                    "hidden": self.learner.get_hidden_unit_count(world["attackers"]),
                }
            )
        return stages

    def list_attacker_settings(self) -> list[dict[str, Any]]:
        """Return each stage's `attacker` settings, which only attackers are sent."""
        target = self.attacker.model_dump()
        return [target | task.get_overrides("attacker") for task in self._list_stage_tasks()]

    def needs_full_questions(self) -> bool:
        """Return whether a mentor trained with more attackers than an `ask` row holds."""
        return any(stage["attackers"] == MAX_ATTACKERS for stage in self.stages()[:-1])

    def get_run_key(self) -> tuple[Any, ...]:
        """Extend the key: a learner asks in one kind of message for all its lanes."""
        return *super().get_run_key(), self.needs_full_questions()

    def get_batch_budget(self) -> int:
        """Return the batches that a self-paced learner divides among its stages, or else 0."""
        return self.batches if self.curriculum.self_paced else 0

    def get_input_size(self, seat: str) -> InputSize:
        feature_count = 2 + 2 * MAX_ATTACKERS  # of float32
        return InputSize(4 * feature_count, feature_count, ACTIONS)

    def roles(self) -> dict[str, int]:
        return {"learner": 1, "attacker": self.world.attackers, "mentor": self.count_mentors()}

    def part(self, role: str) -> dict[str, Any]:
        role_keys = {"attacker"} if role == "attacker" else {"state", "curriculum"}
        shared_keys = {"label", "samples", "boards", "world"}
        part = self.model_dump(include=role_keys | shared_keys, exclude_none=True)
        part |= {"stages": self.stages(), "budget": self.get_batch_budget()}
        if role == "attacker":
            stage_pairs = zip(self.stages(), self.list_attacker_settings(), strict=True)
            return part | {"stages": [stage | attacker for stage, attacker in stage_pairs]}
        part["full_questions"] = self.needs_full_questions()
        epsilon = self.learner.epsilon
        exploration = {"start": epsilon, "decay": 0.0, "floor": epsilon}
        return self.student_part() | part | {"exploration": exploration}

    def get_mlp_settings(self, stage: dict[str, Any]) -> dict[str, Any]:
        adam = self.learner.adam if stage["attackers"] else self.learner.adam_alone
        return super().get_mlp_settings(stage) | {
            "hidden": stage["hidden"],
            "adam": adam.model_dump(),
        }

    def describe_mind_shape(self, saving: bool) -> str:
        stage = self.stages()[-1 if saving else self.get_loaded_stage()]
        attackers = stage["attackers"]
        network = f"a {2 + 2 * attackers + ACTIONS}-{stage['hidden']}-1 network"
        if not self.learner_spec.trains_in_batches:
            network = f"{self.describe_learner_shape()} against {attackers} attackers"
        return f"{network} on the state ({self.state})" if attackers else network

    def estimate_log_bytes(self) -> int:
        stages = self.stages()
        stage_bytes = [stage["batches"] * (8 + 5 * stage["attackers"]) for stage in stages]
        return int(
            (stage_bytes[-1] if self.get_batch_budget() else sum(stage_bytes))
            * self.samples
            * (1 + 2 / self.boards)
        )
