import numpy as np
import pytest

from agents.actor import ActorConfig
from agents.learners.mlp.network import count_parameters
from agents.runtime.factory import create_built_in_actor
from broker.message import ACT, WORLD, Message
from world.attack.rows import ADVICE, ASK, MODEL, OBSERVE, RIGHT
from world.scenarios.loading import load_plan


def make_config(seat, scenario, overrides=None):
    return ActorConfig.from_welcome(load_plan(scenario, overrides).build_welcome(seat))


def make_observation(boards, *attackers):
    """The last stage of attack-e15, with the learner's centre at the point (1, 1)."""
    rows = np.zeros(boards, OBSERVE)
    rows["board"], rows["stage"], rows["attackers"] = range(boards), 3, attackers
    return [Message.of("observe", WORLD, "learner-0", rows)]


def create_learner(phi):
    return create_built_in_actor(make_config("learner-0", "attack-e15", {"curriculum.phi": phi}))


def test_learner_asks_only_if_the_extra_attacker_is_over_three_cells_away():
    near = create_learner(1.0).handle("observe", 0, make_observation(60, (10, 1), (1, 7), (4, 1)))
    assert [message.kind for message in near] == ["model", "act"]
    _, ask = create_learner(1.0).handle("observe", 0, make_observation(60, (11, 1), (1, 7), (4, 1)))
    assert ask.rows(ASK)["attackers"].tolist() == [[[4, 1], [1, 7]]] * 60


def test_phi_is_the_probability_of_asking_in_a_similar_state():
    learner, asked = create_learner(0.9), 0
    for tick in range(50):
        messages = learner.handle("observe", tick, make_observation(60, (30, 1), (1, 7), (4, 1)))
        asked += len(messages[-1].rows(ASK))
        learner.handle("decide", tick, [])
    assert asked / 3000 == pytest.approx(0.9, abs=0.02)


def test_advice_replaces_the_action_unless_it_is_invalid():
    def get_actions(advice):
        learner = create_learner(1.0)
        learner.handle("observe", 0, make_observation(60, (30, 1), (1, 7), (4, 1)))
        messages = [Message.of("advice", "mentor-0", "learner-0", np.array(advice, ADVICE))]
        return learner.handle("decide", 0, messages)[0].rows(ACT)["action"].tolist()

    unadvised = get_actions([(0, 0, 200), (0, 249, 0)])
    other = (unadvised[1] + 1) % 5
    assert max(unadvised) < 5
    assert get_actions([(0, 1, other)]) == [unadvised[0], other, *unadvised[2:]]


def test_mentor_advises_greedily_from_the_received_network():
    mentor = create_built_in_actor(make_config("mentor-0", "attack-e9"))
    model = np.zeros(count_parameters(7, 7), MODEL)
    model["weight"][[2 + RIGHT, 8]] = 1  # the first unit's weight for RIGHT, and its output weight
    ask = Message.of("ask", "learner-0", "mentor-0", np.zeros(1, ASK))
    wrong_size, right_size = (
        Message.of("model", "learner-0", "mentor-0", rows) for rows in (model[1:], model)
    )
    assert mentor.handle("answer", 0, [wrong_size, ask]) == []
    (advice,) = mentor.handle("answer", 1, [right_size, ask])
    assert advice.rows(ADVICE).tolist() == [(0, 0, RIGHT)]
