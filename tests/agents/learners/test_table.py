"""The table against worked examples."""

import numpy as np
import pytest

from agents.actor import ActorConfig
from agents.steps import make_transition_dtype
from agents.student.actor import Student
from world.scenarios.loading import load_plan


def create_components(**table):
    settings = {"learner.kind": "table", "table": {"rate": 0.5, "discount": 0.9} | table}
    return Student(
        ActorConfig.from_welcome(load_plan("conv", settings).build_welcome("navigator-0"))
    ).components


def make_step(components, state, action=0):
    steps = np.zeros(1, components.perception.step_type)
    steps["state"][0, 0], steps["legal"], steps["action"] = state, True, action
    return steps


def play_episode(components, *moves):
    """Each move is (state, action, reward); the last ends the episode."""
    for move, next_move in zip(moves, [*moves[1:], None], strict=True):
        step = np.zeros(1, make_transition_dtype(components.perception.space))
        step["state"][0, 0], step["action"], step["reward"] = move
        step["next_state"][0, 0], step["terminated"] = (
            (next_move[0], False) if next_move else (0, True)
        )
        step["legal"] = step["next_legal"] = True
        components.learner.update(step)
        if next_move:
            components.learner.fill_values(steps := make_step(components, *next_move[:2]))
            components.learner.played(steps)


def get_value(components, state, action):
    return components.learner.values(make_step(components, state))[0, action]


@pytest.mark.parametrize(("rule", "expected"), [("q-learning", 0.5 * 0.9 * 0.5), ("sarsa", 0)])
def test_target_uses_the_best_action_or_the_played_one(rule, expected):
    components = create_components(rule=rule)
    play_episode(components, (2, 1, 1.0))
    play_episode(components, (1, 0, 0.0), (2, 3, 0.0))
    assert (get_value(components, 2, 1), get_value(components, 1, 0)) == pytest.approx(
        (0.5, expected)
    )


@pytest.mark.parametrize("rule", ["q-learning", "sarsa"])
def test_trace_propagates_a_reward_to_earlier_steps(rule):
    components = create_components(rule=rule, trace=0.8)
    play_episode(components, (1, 0, 0.0), (2, 0, 0.0), (3, 0, 1.0))
    assert [get_value(components, state, 0) for state in (3, 2, 1)] == pytest.approx(
        [0.5, 0.5 * 0.72, 0.5 * 0.72**2]
    )


def test_q_learning_trace_ends_at_a_non_greedy_action():
    components = create_components(trace=1.0)
    play_episode(components, (2, 1, 1.0))
    play_episode(components, (1, 0, 0.0), (2, 3, 8.0))
    assert (get_value(components, 2, 3), get_value(components, 1, 0)) == pytest.approx(
        (4, 0.5 * 0.9 * 0.5)
    )


def test_mind_keeps_its_values_under_another_initial_q():
    first, second = create_components(initial_q=2.0), create_components()
    play_episode(first, (1, 4, 1.0))
    second.learner.begin(0, 0, first.learner.mind(0))
    assert (get_value(second, 1, 4), get_value(second, 1, 0), get_value(second, 7, 0)) == (
        1.5,
        2,
        0,
    )
