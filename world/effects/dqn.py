"""The effect rules of the deep Q-learner's settings."""

from world.effects.context import Context
from world.effects.requirements import DQN, LEARNER, LEARNING, STUDENT, compute_epsilon_range
from world.effects.rules import Requirement, Rule


def _can_reach_first_update(context: Context) -> bool:
    """Only a run that sets `steps` has a known step count."""
    step_count = context.values.get("steps")
    return not step_count or step_count > context.scenario.dqn.count_untrained_steps()


_TRAINING = STUDENT, DQN, LEARNING
_FIRST_UPDATE = Requirement(
    "a first update before the run ends",
    _can_reach_first_update,
    ["dqn.learning_starts", "dqn.train_every", "steps"],
    "leaves the network untrained",
)

DQN_RULES = {
    "dqn": Rule(*_TRAINING),
    "dqn.hidden": Rule(LEARNER, DQN),
    "dqn.learning_starts": Rule(*_TRAINING, _FIRST_UPDATE),
    "dqn.train_every": Rule(*_TRAINING, _FIRST_UPDATE),
    "dqn.anneal_steps": Rule(
        *_TRAINING,
        Requirement(
            "dqn.anneal_to < 1",
            lambda context: context.values["dqn.anneal_to"] < 1,
            ["dqn.anneal_to"],
        ),
    ),
    "dqn.max_repeat": Rule(
        *_TRAINING,
        Requirement(
            "an epsilon above 0",
            lambda context: compute_epsilon_range(context)[1] > 0,
            ["exploration.start", "exploration.floor"],
        ),
        off=1,
    ),
}
