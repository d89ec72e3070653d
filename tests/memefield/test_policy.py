import gymnasium
import numpy as np
import pytest

import memefield
from broker.errors import BadInput
from memefield.policy import load_policy

# RIGHT reaches the goal, for a reward of 1. DOWN ends in a hole, and the other actions stay.
RIGHT = 2
LAKE = {
    "world.args.desc": ["SGH", "HHH", "HHH"],
    "world.steps": 4,
    "world.copies": 1,
    "evaluation.every": 0,
    "episodes": 200,
    "exploration": {"start": 1.0, "floor": 1.0},
    "minds.save": True,
}
DQN = {"hidden": [12], "batch_size": 16, "learning_starts": 10, "target_every": 10, "rate": 0.01}
LEARNERS = {
    "table": {"table.discount": 0.5, "table.rate": 0.5},
    "dqn": {"dqn": DQN | {"discount": 0.5, "return_steps": 1, "train_every": 1, "max_repeat": 1}},
    "mlp": {"samples": 20},
    "falcon": {},
}


@pytest.fixture(scope="module")
def team_run(play):
    return play("lake", LAKE | {"seeds": "3-4", "world.copies": 2, "episodes": 2}, log="none")


@pytest.mark.parametrize("kind", LEARNERS)
def test_policy_plays_the_learned_action_unless_it_is_masked(play, kind):
    policy = load_policy(play("lake", LAKE | {"learner.kind": kind} | LEARNERS[kind]).path)
    assert policy(0) == RIGHT
    assert policy(0, [0, 0, 0, 1]) == 3
    if kind in ("table", "dqn"):
        assert policy.get_action_values(0) == pytest.approx([0.5, 0, 1, 0.5], abs=0.1)


def test_each_seed_and_seat_of_a_study_gives_the_policy_of_its_own_run(tmp_path, play):
    settings = {"world.env": "CartPole-v1", "world.copies": 2, "steps": 60, "minds.save": True}
    settings |= {"learner.kind": "dqn", "dqn": DQN, "seeds": "0-1"}
    (tmp_path / "s.toml").write_text('[[conditions]]\nbase = "external"\nlabel = "a"\n')
    memefield.study(tmp_path / "s.toml", settings=settings, out=tmp_path / "s", in_process=True)
    alone = play("external", settings | {"seeds": "1"}, log="none")
    observation, _ = gymnasium.make("CartPole-v1").reset(seed=0)
    expected = load_policy(alone.path, seat="agent-1").get_action_values(observation)
    for seed, seat in [(0, "agent-1"), (1, "agent-0"), (1, "agent-1")]:
        policy = load_policy(tmp_path / "s", seed=seed, seat=seat, label="a")
        is_equal = np.array_equal(policy.get_action_values(observation), expected)
        assert is_equal == ((seed, seat) == (1, "agent-1"))


def test_observation_that_is_not_finite_is_refused(play):
    settings = {"world.env": "CartPole-v1", "steps": 20, "minds.save": True, "dqn": DQN}
    policy = load_policy(play("external", settings, log="none").path)
    for value in (np.nan, -np.inf):
        with pytest.raises(BadInput, match="holds NaN or infinity"):
            policy([0, 0, 0, value])


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({}, "seed=None; expected one of 3, 4"),
        ({"seed": 0}, "seed=0; expected one of 3, 4"),
        ({"seed": 3}, "seat=None; expected one of 'agent-0', 'agent-1'"),
        ({"label": "taxi"}, "label='taxi'; expected one of 'lake'"),
    ],
)
def test_ambiguous_or_unknown_selection_lists_the_choices(team_run, selection, message):
    with pytest.raises(BadInput, match=message):
        load_policy(team_run.path, **selection)


def test_invalid_observation_mask_and_directory_are_refused(team_run, tmp_path):
    policy = load_policy(team_run.path, seed=3, seat="agent-0")
    for observation in (9, (0, {})):
        with pytest.raises(BadInput, match="is not an observation of agent-0"):
            policy(observation)
    with pytest.raises(BadInput, match="has 3 entries; expected 4"):
        policy(0, [1, 1, 1])
    with pytest.raises(BadInput, match="action mask with the entry -inf"):
        policy(0, [0, -np.inf, 0, 0])
    with pytest.raises(BadInput, match="not the directory of a finished run"):
        load_policy(tmp_path)
