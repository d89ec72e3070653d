"""The settings of the built-in learners, which every game shares."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from world.config.scenario import Fraction, Name, Settings


class LearnerSpec(NamedTuple):
    """What a game needs to know of a learner, without importing it."""

    code: str  # its subclass of Learner
    section: str = "learner"  # the settings that hold its `discount`
    is_tabular: bool = False  # it needs no features, and no range of values
    clips_values: bool = False  # the range of values is a bound, and not only a scale
    trains_in_batches: bool = False  # of `samples` steps, on a network of `learner.hidden` units


LEARNERS = {
    "dqn": LearnerSpec("agents.learners.dqn.learner:Dqn", "dqn"),
    "falcon": LearnerSpec("agents.learners.falcon.td_falcon:TdFalcon", "falcon", clips_values=True),
    "mlp": LearnerSpec("agents.learners.mlp.batch_sarsa:BatchSarsa", trains_in_batches=True),
    "table": LearnerSpec("agents.learners.table:Table", "table", is_tabular=True),
}


def check_vigilance(vigilance: list[float]) -> list[float]:
    if not vigilance[1]:
        raise ValueError(
            "needs an action vigilance above 0, as each category belongs to one action"
        )
    return vigilance


def migrate_vigilance(vigilance: Any) -> Any:
    """Release 0.1.0 played an action vigilance of 0 as if it were any other."""
    match vigilance:
        case [state, 0, reward]:
            return [state, 1.0, reward]
    return [0.0, 1.0, 0.0] if vigilance == 0 else vigilance


Vigilance = Annotated[
    list[Fraction], Field(min_length=3, max_length=3), AfterValidator(check_vigilance)
]


class FalconSettings(Settings):
    vigilance: Vigilance = Field(default=[0.2, 0.2, 0.5])
    """Baseline vigilance of the state, action and reward fields. Actions are one-hot, so theirs
    match wholly or not at all, and every action vigilance above 0 means the same."""
    choice: float = Field(default=0.1, gt=0, le=1000)
    """The choice parameter, alpha."""
    learning_rate: float = Field(default=1.0, gt=0, le=1)
    """The template learning rate, beta."""
    td_rate: Fraction = 0.5
    """The temporal-difference learning rate."""
    td_rule: Literal["bounded", "plain"] = "bounded"
    """The paper's rule, whose steps shrink as Q nears 1, or plain Q-learning."""
    discount: Fraction = 0.1
    """The discount factor, gamma."""
    initial_q: Fraction = 0.5
    """The value of an action that has no category."""


class TableSettings(Settings):
    rule: Literal["q-learning", "sarsa"] = "q-learning"
    """Value the next state by its best action, or by the one that is taken there."""
    rate: Fraction = 0.5
    """The learning rate, alpha."""
    discount: Fraction = 0.99
    """The discount factor, gamma."""
    trace: Fraction = 0.0
    """Lambda: the share of an update that goes on to the step before. 0 is one-step learning."""
    initial_q: float = 0.0
    """The value of an action that has not been tried."""


class DqnSettings(Settings):
    hidden: list[Annotated[int, Field(ge=1, le=2048)]] = Field(
        default=[64, 64], min_length=1, max_length=8
    )
    """The unit count of each hidden layer."""
    discount: Fraction = 0.99
    """The discount factor, gamma."""
    rate: float = Field(default=0.001, gt=0, le=1)
    """Adam's learning rate, at a stage's start."""
    anneal_to: Fraction = 0.1
    """The rate falls linearly to this fraction of itself; 1 keeps it constant."""
    anneal_steps: int = Field(default=100_000, ge=1, le=2**40)
    """The steps over which the rate falls."""
    batch_size: int = Field(default=64, ge=1, le=4096)
    """Transitions in a minibatch."""
    train_every: int = Field(default=2, ge=1, le=2**40)
    """Steps between updates."""
    learning_starts: int = Field(default=1000, ge=0, le=2**40)
    """Steps before the first update."""
    target_every: int = Field(default=200, ge=1, le=2**40)
    """Steps between copies of the online network to the target network."""
    replay_size: int | None = Field(default=None, ge=2, le=100_000_000)
    """The states that replay memory holds. By default 50,000, or as many as fit 32 MiB if that is
    fewer, and at least 1,000."""
    return_steps: int = Field(default=4, ge=1, le=100)
    """The n of n-step returns; 1 is one-step Q-learning."""
    double: bool = True
    """Double Q-learning: the online network selects the next action, and the target values it."""
    max_repeat: int = Field(default=100, ge=1, le=10_000)
    """An exploratory action is played n times, up to this many, with P(n) proportional to 1 / n^2;
    1 is plain epsilon-greedy."""
    normalize_observations: bool = True
    """Standardise each number of an observation by its running mean and standard deviation."""
    normalize_rewards: bool = True
    """Learn values in a unit that follows the size of the rewards so far."""
    huber_delta: float = Field(default=0.0, ge=0, le=1e9)
    """The loss is linear in errors above this, in the network's unit; 0 is the squared error."""

    def count_untrained_steps(self) -> int:
        """Return the length of the longest stage that has no update."""
        return (self.learning_starts // self.train_every + 1) * self.train_every


class AdamSettings(Settings):
    rate: float = Field(default=0.02, gt=0, le=1)
    """The learning rate."""
    anneal: bool = True
    """Lower the rate in a straight line, to 0 at the stage's end."""
    ease: Fraction = 0.05
    """Scale the rate by the share of games lost, which forgets this much a batch; 0 is off."""
    updates: int = Field(default=20, ge=1, le=1000)
    """Steps after each batch."""
    minibatch: int = Field(default=128, ge=1, le=60_000)
    """Samples in a step."""
    weight_decay: Fraction = 0.001
    """Each step shrinks the weights by this times the rate."""
    bootstrap: Literal["sarsa", "max"] = "max"
    """Value the next state by the action taken there, as the paper does, or by the best."""
    trace: Fraction = 0.85
    """Lambda of the lambda-return; 0 is the paper's one-step target."""
    gap: Fraction = 0.7
    """Lower a target by this share of its action's distance from the best; the paper has 0."""
    hurry: Fraction = 0.0
    """Targets count each step as this likely to be lost on time; the paper has 0."""
    optimism: Fraction = 0.0
    """Early in a stage, raise a target by this share of its error's size; the paper has 0."""


class RpropSettings(Settings):
    epochs: int = Field(default=10, ge=1, le=1000)
    """Steps on the whole of each batch."""
    first_step: float = Field(default=0.01, gt=0, le=1)
    """The step size with which each batch begins."""


class MlpSettings(Settings):
    """How the MLP is built and trained, in one stage."""

    trainer: Literal["adam", "rprop"] = "adam"
    """mlp: our tuned trainer, or Torres and Lozano's read literally: Rprop on one-step SARSA."""
    hidden: int = Field(default=32, ge=1, le=256)
    """mlp: hidden units."""
    discount: Fraction = 0.9
    """mlp, and the default targets of a Learner of your own: the discount factor, gamma."""
    adam: AdamSettings = Field(default_factory=AdamSettings)
    rprop: RpropSettings = Field(default_factory=RpropSettings)


class LearnerSettings(MlpSettings):
    kind: Name = "falcon"
    """dqn, falcon, mlp, table, or a name that --code binds to a Learner of your own."""


class ExplorationSettings(Settings):
    start: Fraction = 0.5
    """Action epsilon in a stage's first episode."""
    decay: Fraction = 0.0005
    """Its fall with each episode."""
    floor: Fraction = 0.005
    """Its least value."""
    steps: int = Field(default=0, ge=0, le=2**40)
    """In place of decay: it falls linearly from start to floor over so many steps; 0 is off."""
