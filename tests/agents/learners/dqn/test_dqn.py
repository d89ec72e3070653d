"""The deep Q-learner on hand-written transitions of CartPole's spaces, and in short runs."""

import numpy as np
import pytest

from agents.actor import ActorConfig
from agents.core.errors import AgentFault
from agents.learners.dqn.exploration import sample_duration
from agents.learners.dqn.network import list_tensors
from agents.learners.dqn.training import compute_rate
from agents.steps import NONE, make_transition_dtype
from agents.student.actor import Student
from world.scenarios.loading import load_plan

CARTPOLE = {"world.env": "CartPole-v1", "learner.kind": "dqn"}
SMALL = {"hidden": [12], "batch_size": 16, "learning_starts": 10, "target_every": 10}
UNNORMALIZED = {"normalize_observations": False, "normalize_rewards": False}


def create_student(seeds="0", settings=None, **dqn):
    overrides = CARTPOLE | {"seeds": seeds, "dqn": SMALL | dqn} | (settings or {})
    return Student(
        ActorConfig.from_welcome(load_plan("external", overrides).build_welcome("agent-0"))
    )


def create_learner(seeds="0", **dqn):
    return create_student(seeds, **dqn).components.learner


def encode_states(observations):
    return np.array(observations, np.float32).view(np.uint8)


def make_transitions(learner, observations, **fields):
    """Return the transitions between consecutive `observations`."""
    rows = np.zeros(len(observations) - 1, make_transition_dtype(learner.space))
    states = encode_states(observations)
    rows["state"], rows["next_state"] = states[:-1], states[1:]
    for name, values in ({"legal": True, "next_legal": True} | fields).items():
        rows[name] = values
    return rows


def make_random_walk(learner, count, scale=1.0, shift=0.0, reward_scale=1.0, lane=0):
    rng = np.random.default_rng(0)
    observations = rng.integers(-64, 64, (count + 1, 4)) / 64
    return make_transitions(
        learner,
        observations * scale + shift,
        lane=lane,
        action=rng.integers(2, size=count),
        reward=observations[:-1, 0] * reward_scale,
        terminated=np.arange(count) % 11 == 10,
        truncated=np.arange(count) % 17 == 16,
    )


def feed(learner, transitions):
    for index in range(len(transitions)):
        learner.update(transitions[index : index + 1])


def compute_outputs(parameters, inputs):
    tensors = [tensor.astype(float) for tensor in list_tensors([4, 12, 2], parameters)]
    return np.maximum(inputs @ tensors[0] + tensors[1], 0) @ tensors[2] + tensors[3]


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("return_steps", [1, 3])
@pytest.mark.parametrize("huber_delta", [0.0, 4.0])
def test_targets_and_gradient_follow_the_equations(double, return_steps, huber_delta):
    settings = {"double": double, "return_steps": return_steps, "discount": 0.5}
    schedule = {"learning_starts": 7, "train_every": 8, "target_every": 99, "batch_size": 128}
    learner = create_learner(**settings, **schedule, **UNNORMALIZED, huber_delta=huber_delta)
    observations = np.random.default_rng(0).normal(0, 3, (10, 4)).astype(np.float32)
    rows = make_transitions(learner, observations, reward=np.arange(1, 10), action=np.arange(9) % 2)
    rows["terminated"][2] = rows["truncated"][5] = True
    rows["next_legal"][5], rows["next_legal"][8] = (False, True), (True, False)
    online = learner.model.online[0].copy()
    learner.model.target[0] = target = np.where(np.arange(len(online)) >= 80, -online, online)
    learner.model.lanes["is_trained"] = True
    learner.update(rows)

    def compute_target(start):
        stop = min(start + return_steps, start // 3 * 3 + 3)  # each episode has 3 steps
        rewards = sum(0.5**age * (start + age + 1) for age in range(stop - start))
        scores = compute_outputs(online if double else target, observations[stop])
        action = np.where(rows["next_legal"][stop - 1], scores, -np.inf).argmax()
        value = 0 if stop == 3 else compute_outputs(target, observations[stop])[action]
        return rewards + 0.5 ** (stop - start) * value

    starts = learner.buffers.entries["reward"][0, learner.samples["index"]].astype(int) - 1
    targets = np.array([compute_target(start) for start in starts])
    assert set(starts) == set(range(9))
    assert learner.samples["target"] == pytest.approx(targets, abs=1e-5)
    errors = compute_outputs(online, observations[starts])[np.arange(128), starts % 2] - targets
    errors = errors.clip(-huber_delta, huber_delta) if huber_delta else errors
    *_, bias_gradient = list_tensors([4, 12, 2], learner.workspace.gradient)
    assert bias_gradient == pytest.approx(np.bincount(starts % 2, 2 * errors / 128), abs=1e-4)


def test_values_converge_to_those_of_a_cycle_with_a_time_limit():
    learner = create_learner(discount=0.5, rate=0.01, train_every=1, anneal_steps=1500)
    observations = np.eye(4)[np.arange(2001) % 2]
    rewards, is_truncated = 3 * (np.arange(2000) % 2), np.arange(2000) % 4 == 3
    rows = make_transitions(
        learner, observations, reward=rewards, truncated=is_truncated, next_legal=(True, False)
    )
    feed(learner, rows)
    assert learner.values(rows[:2])[:, 0] == pytest.approx([2, 4], abs=0.02)


def test_updates_follow_the_schedule_and_partners_add_none():
    learner = create_learner(learning_starts=20, train_every=10)
    learner.replay(make_random_walk(learner, 50))
    feed(learner, make_random_walk(learner, 51))
    assert learner.report() == {"updates": [3]}  # at the steps 30, 40 and 50


@pytest.mark.parametrize(
    ("scale", "shift", "reward_scale"),
    [(1000, 0, 1), (0.001, 0, 1), (1, 10_000, 1), (1, 0, 1000), (1, 0, 0.001)],
)
def test_values_do_not_depend_on_units(scale, shift, reward_scale):
    values = []
    for units in ((1, 0, 1), (scale, shift, reward_scale)):
        learner = create_learner()
        feed(learner, rows := make_random_walk(learner, 200, *units))
        values.append(learner.values(rows) / units[2])
    assert values[0].std() > 0.1
    assert values[1] == pytest.approx(values[0], abs=1e-3)


def test_refitting_units_preserves_values():
    learner = create_learner(train_every=20)
    feed(learner, rows := make_random_walk(learner, 21))
    expected, gains = learner.values(rows), learner.model.statistics["gain"].copy()
    feed(learner, make_random_walk(learner, 10, scale=5, shift=3, reward_scale=20))
    assert (learner.model.statistics["gain"] < gains / 2).all()
    assert learner.values(rows) == pytest.approx(expected, abs=1e-4)


def test_lane_is_independent_of_other_lanes():
    alone, together = create_learner("1"), create_learner("0-1")
    feed(alone, make_random_walk(alone, 60))
    other_rows = make_random_walk(together, 60, scale=7, reward_scale=-3)
    for pair in np.stack([other_rows, make_random_walk(together, 60, lane=1)], axis=1):
        together.update(pair.astype(other_rows.dtype))
    assert together.mind(1) == alone.mind(0) != together.mind(0)


@pytest.mark.parametrize("step_count", [5, 25, 90])
def test_restored_student_continues_exactly(step_count):
    first, second = create_student(replay_size=40), create_student(replay_size=40)
    rows = make_random_walk(first.components.learner, 150)
    feed(first.components.learner, rows[:step_count])
    second.restore(first.snapshot())
    for student in (first, second):
        feed(student.components.learner, rows[step_count:])
    assert first.snapshot() == second.snapshot()


def test_checkpoint_grows_only_until_replay_is_full():
    student, sizes = create_student(replay_size=400), []
    for count in (100, 100, 300, 300):
        student.components.learner.update(make_random_walk(student.components.learner, count))
        sizes.append(len(student.snapshot()))
    assert sizes[0] < sizes[1] < sizes[2] == pytest.approx(sizes[3], rel=0.05)  # it is compressed
    assert sizes[1] - sizes[0] < 100 * 40  # one state of 16 bytes for each transition, not two


def test_overwritten_replay_links_only_consecutive_transitions():
    learner = create_learner(replay_size=7, return_steps=2, discount=1.0, **UNNORMALIZED)
    observations = np.repeat(np.arange(31), 4).reshape(-1, 4)
    rows = make_transitions(learner, observations, reward=np.arange(30), next_legal=False)
    for index in range(30):  # an own and a partner's stream, interleaved
        learner.update(rows[index : index + 1])
        shared = make_transitions(learner, observations[index : index + 2] + 100, next_legal=False)
        learner.replay(shared)
    learner.model.lanes["step_count"] += 8
    learner.update(rows[:0])
    assert set(learner.samples["target"]) <= {0, 27 + 28, 28 + 29, 29}
    assert learner.samples["target"].max() > 29


def test_mind_gives_the_same_values_and_refuses_another_network():
    first, second = create_learner(), create_learner("5")
    feed(first, rows := make_random_walk(first, 60, scale=100, reward_scale=9))
    second.begin(0, 0, first.mind(0))
    assert np.array_equal(second.values(rows), first.values(rows))
    assert len(first.mind(0)) == 5 * 8 + 4 * 7 * 8 + 4 * (5 * 12 + 13 * 2)
    with pytest.raises(AgentFault, match=r"same dqn\.hidden"):
        create_learner(hidden=[13]).begin(0, 0, first.mind(0))


def test_adopt_and_approach_move_a_value():
    learner = create_learner()
    feed(learner, rows := make_random_walk(learner, 60))
    value = learner.values(rows[:1])[0, 1]
    learner.approach(rows[:1], np.array([1]), np.array([value + 0.1]))
    assert learner.values(rows[:1])[0, 1] == pytest.approx(value + 0.01, abs=1e-3)
    learner.adopt(rows[:1], np.array([1]), np.array([value - 0.1]))
    assert learner.values(rows[:1])[0, 1] == pytest.approx(value - 0.1, abs=1e-2)


def test_repeat_durations_follow_the_zeta_distribution():
    durations = [sample_duration(3, (index + 0.5) / 49) for index in range(49)]
    assert np.bincount(durations).tolist() == [0, 36, 9, 4]


def test_repeat_ends_with_its_episode_or_its_legality():
    learner = create_learner()
    for first, allowed, expected in ((False, True, 1), (True, True, NONE), (False, False, NONE)):
        steps = np.zeros(1, learner.perception.step_type)
        steps["first"], steps["allowed"], steps["proposal"] = first, (True, allowed), NONE
        learner.repeats[0, 0] = (1, 5)
        learner.propose_actions(steps)
        assert steps["proposal"][0] == expected


def test_epsilon_falls_over_the_steps_of_each_stage():
    exploration = {"start": 1.0, "floor": 0.2, "steps": 4}
    stages = {"curriculum.stages": [{"episodes": 1}], "exploration": exploration}
    student, epsilons = create_student(settings=stages), []
    for tick, stage in enumerate([0] * 6 + [1] * 2):
        rows = np.zeros(1, student.components.perception.step_type)
        rows["stage"], rows["first"], rows["legal"] = stage, tick in (0, 6), True
        student._observe(tick, rows)
        epsilons.append(rows["epsilon"][0])
    assert epsilons == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 0.2, 1, 0.8])


def test_saved_mind_advises_in_an_outside_world(play):
    settings = CARTPOLE | {"seeds": "0", "episodes": 6, "dqn": SMALL}
    teacher = play("external", settings | {"minds.save": True}, log="none")
    advice = {"transfer.method": "early", "transfer.budget": 20}
    minds = {"minds.load": str(teacher.path), "minds.use": "teacher"}
    (lane,) = play("external", settings | advice | minds, log="none").read_summary()["lanes"]
    assert lane["seats"]["agent-0"]["advice_used"] == 20
    assert lane["seats"]["agent-0"]["updates"] > 0


def test_learning_rate_falls_linearly_and_then_stays():
    settings = create_learner(rate=0.01, anneal_to=0.2, anneal_steps=100).model.settings[0]
    rates = [compute_rate(settings, step) for step in (0, 50, 100, 500)]
    assert rates == pytest.approx([0.01, 0.006, 0.002, 0.002])
