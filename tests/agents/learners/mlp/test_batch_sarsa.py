"""The network sizes and the training targets, against the paper and worked examples."""

import numpy as np
import pytest

from agents.actor import ActorConfig
from agents.learners.mlp.training import fill_targets
from agents.runtime.factory import create_built_in_actor
from world.attack.rows import LEFT, STAY
from world.scenarios.loading import load_plan


def make_config(seat, scenario, overrides=None):
    return ActorConfig.from_welcome(load_plan(scenario, overrides).build_welcome(seat))


def test_networks_have_the_papers_parameter_counts():
    (stages,) = create_built_in_actor(
        make_config("learner-0", "attack-e15")
    ).components.learner.stages
    assert [stage["parameter_count"] for stage in stages] == [64, 111, 183, 286]


PLAIN = {"trace": 0.0, "gap": 0.0, "bootstrap": "sarsa"}


@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        ({"trainer": "rprop"}, [0.2, -1, 1]),
        ({"adam": PLAIN}, [0.2, -1, 1]),
        ({"adam": PLAIN, "discount": 0.5}, [0.1, -1, 0.7]),
        ({"adam": PLAIN | {"bootstrap": "max"}}, [0.6, -1, 1]),
        ({"adam": PLAIN | {"trace": 0.5}}, [0.2 + 0.5 * (-1 - 0.2), -1, 1]),
        ({"adam": PLAIN | {"gap": 0.5}}, [0.2, -1 - 0.5 * (0.6 - 0.2), 1]),
        ({"adam": PLAIN | {"hurry": 0.25}}, [0.75 * 0.2 - 0.25, -1, 0.75 * 1.4 - 0.25]),
        ({"adam": PLAIN | {"optimism": 0.5}}, [0.2 + 0.05, -1 + 0.6, 1 + 0.25]),
    ],
    ids=str,
)
def test_targets_of_three_steps_whose_second_loses(learner, expected):
    overrides = {"boards": 1, "samples": 3, "learner": learner}
    batches = create_built_in_actor(
        make_config("learner-0", "attack-e8", overrides)
    ).components.learner.batches
    batches.actions[0], batches.rewards[0], batches.is_done[0] = STAY, [0, -1, 0, 0], [0, 1, 0, 0]
    batches.values[0, STAY], batches.values[0, LEFT, 1] = [0.1, 0.2, 0.5, 1.4], 0.6
    targets = np.zeros(3, np.float32)
    fill_targets(batches, 0, 0.0, targets)
    assert targets == pytest.approx(expected, abs=1e-6)
