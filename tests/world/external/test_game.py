"""Runs in external environments, checked against the same environments called directly."""

import itertools
import os
import re
import signal
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import polars as pl
import pytest
from gymnasium import spaces

import memefield
from broker.errors import BadInput, Interrupted, RunFailed
from memefield.conformance import run_conformance_checks
from memefield.launch import play_in_process
from memefield.studies.definition import load_study
from memefield.studies.runner import run_study
from world.external.env_backend import RecordedEnv
from world.external.environments import assign_seat_names, describe_space
from world.external.rows import FIRST, TERMINATED, TRUNCATED
from world.protocol.observation_codec import (
    count_features,
    decode_observation,
    get_observation_dtype,
    make_encoder,
)
from world.scenarios.loading import load_plan
from world.simulation.clock import FIRST_EVALUATION_ROUND
from world.user_code.bindings import bind_code
from world.user_code.importer import load_object
from world.user_code.requirements import load_bindings

WORLDS_PATH = Path(__file__).with_name("worlds.py")
TABLE_LEARNER = {"learner.kind": "table"}  # every other learner is slow to compile for a new space
Line = load_object(f"{WORLDS_PATH}:Line")


def get_fingerprints(results):
    return results.lanes["fingerprint"].to_list()


class InterruptingAgent(memefield.Agent):
    """Plays at random, and raises SIGINT once if the variable SEND_INTERRUPT is set."""

    def act(self, view):
        if view.episode == 7 and view.outcome == "moving" and os.environ.pop("SEND_INTERRUPT", ""):
            signal.raise_signal(signal.SIGINT)
        return int(self.rng.choice(view.legal))


def run_until_interrupt(run_external, tmp_path, *arguments, **options):
    os.environ["SEND_INTERRUPT"] = "once"
    with pytest.raises(Interrupted):
        run_external(*arguments, **options, out=tmp_path / "stopped")
    return tmp_path / "stopped"


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(300, start=-5),
        spaces.Box(-1, np.inf, (2, 3)),
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [0, -2]]),
        spaces.Dict(
            name=spaces.Text(6),
            pair=spaces.Tuple([spaces.MultiBinary(3), spaces.Discrete(2)]),
            either=spaces.OneOf([spaces.Discrete(3), spaces.Box(0, 1, (2,))]),
        ),
    ],
)
def test_observation_round_trips_through_bytes(space):
    space.seed(0)
    description = describe_space(space)
    for observation in (space.sample() for _ in range(20)):
        decoded = decode_observation(
            np.frombuffer(
                make_encoder(description)(observation), get_observation_dtype(description)
            )[0]
        )
        assert decoded in space
        assert np.array_equal(spaces.flatten(space, decoded), spaces.flatten(space, observation))
    assert isinstance(space, spaces.Dict) or count_features(description) == spaces.flatdim(space)


@pytest.mark.parametrize(
    ("agent_names", "seats"),
    [
        (["pursuer_1", "pursuer_0", "evader_0"], ["pursuer-1", "pursuer-0", "evader-0"]),
        (["player_1", "player_2"], ["agent-0", "agent-1"]),
        (["Bank", "agent_0", 7, "mentor_0"], ["agent-1", "agent-0", "agent-2", "agent-3"]),
    ],
)
def test_invalid_agent_name_gets_default_seat_name(agent_names, seats):
    assert assign_seat_names(agent_names) == seats


@pytest.mark.parametrize(("env", "kind"), [("Blackjack-v1", "table"), ("CartPole-v1", "dqn")])
def test_default_learner_depends_on_observation_dtype(env, kind):
    assert load_plan("external", {"world.env": env}).scenarios[0].learner.kind == kind


def read_logged_episodes(results, lane=0):
    """Return (seed, observe rows by seat) for each training episode of `lane`."""
    seeds, rows = [], defaultdict(lambda: defaultdict(list))
    for message in results.messages("beginning", "observe", lane=lane):
        for row in message.rows if message.round < FIRST_EVALUATION_ROUND else ():
            if message.kind == "beginning":
                seeds.append(int(row["seed"]))
            else:
                rows[row["episode"]][message.receiver].append(row)
    return [(seed, rows[episode]) for episode, seed in enumerate(seeds)]


def test_logged_taxi_steps_match_gymnasium(run_external):
    settings = {"world.compiled": False, "world.masks": True, "evaluation.every": 5}
    results = run_external(None, settings | {"transfer.method": "etl"}, "taxi", seeds="0-1")
    env = gymnasium.make("Taxi-v4", max_episode_steps=20)
    episodes = read_logged_episodes(results, 1)
    assert len(episodes) == 12
    for (seed, rows), copy_index in itertools.product(episodes, range(3)):
        for row in rows[f"agent-{copy_index}"]:
            if row["event"] == FIRST:
                state, info = env.reset(seed=seed + copy_index)
            else:
                state, reward, terminated, truncated, info = env.step(row["action"])
                assert (reward, terminated) == (row["reward"], row["event"] == TERMINATED)
                assert (truncated and not terminated) == (row["event"] == TRUNCATED)
            assert state == row["senses"].view("<u2")[0]
            assert info["action_mask"].tolist() == row["legal"].tolist()
        assert terminated or truncated


def test_logged_foraging_steps_match_lbforaging(run_external):
    results = run_external(None, {"episodes": 30, "evaluation.every": 10}, "foraging")
    world = load_plan("foraging").scenarios[0].world
    env = gymnasium.make(world.env, disable_env_checker=True, **world.args)
    for seed, rows in read_logged_episodes(results):
        for step_rows in map(np.array, zip(rows["agent-0"], rows["agent-1"], strict=True)):
            is_first = step_rows["event"][0] == FIRST
            observations, rewards, *_ = (
                env.reset(seed=seed) if is_first else env.step(step_rows["action"].tolist())
            )
            assert np.array_equal(observations, step_rows["senses"].copy().view("<f4"))
            assert is_first or rewards == step_rows["reward"].tolist()


def run_value_iteration(env, discount=0.99):
    """Return the optimal state values and action values of the deterministic `env`."""
    table, values = env.unwrapped.P, np.zeros(env.observation_space.n)
    branches = np.array([[table[state][action][0] for action in table[state]] for state in table])
    _, next_state, rewards, terminations = np.moveaxis(branches, 2, 0)
    for _ in range(200):
        action_values = rewards + discount * values[next_state.astype(int)] * (1 - terminations)
        values = action_values.max(axis=1)
    return values, action_values


@pytest.mark.parametrize("compiled", [False, True])
def test_table_policy_is_optimal_under_value_iteration(run_external, compiled):
    settings = {"episodes": 250, "world.compiled": compiled, "world.args.is_slippery": False}
    settings |= {"table.initial_q": 1.0, "minds.save": True}
    trained = run_external(None, settings | {"table.rate": 1.0}, log="none")
    frozen_settings = {
        "minds": {"load": str(trained.path), "use": "evaluate"},
        "exploration.floor": 0.0,
    }
    steps = run_external(None, settings | frozen_settings | {"episodes": 5}).steps()
    values, action_values = run_value_iteration(gymnasium.make("FrozenLake-v1", is_slippery=False))
    assert steps["reward"].sum() == 5
    assert np.allclose(
        action_values[steps["observation"], steps["action"]], values[steps["observation"]]
    )


def test_compiled_world_samples_transition_probabilities(run_external):
    settings = {
        "world.compiled": True,
        "episodes": 200,
        "exploration": {"start": 1.0, "floor": 1.0},
    }
    steps = run_external(None, settings | {"world.args.success_rate": 0.7}, seeds="0-59").steps()
    steps = steps.with_columns(next_state=pl.col("observation").shift(-1).over("lane", "episode"))
    table = gymnasium.make("FrozenLake-v1", success_rate=0.7).unwrapped.P
    for action in range(4):  # from the corner, no step terminates
        corner_steps = steps.filter(pl.col("outcome") == "moving", observation=0, action=action)
        probabilities = Counter()
        for probability, next_state, *_ in table[0][action]:
            probabilities[next_state] += probability
        counts = Counter(corner_steps["next_state"])
        assert corner_steps.height > 5000
        assert {state: counts[state] / corner_steps.height for state in counts} == pytest.approx(
            probabilities, abs=0.02
        )


def test_inconsistent_transition_table_is_refused(run_external):
    def create_scaled_taxi():
        return gymnasium.wrappers.TransformReward(
            gymnasium.make("Taxi-v4"), lambda reward: 2 * reward
        )

    with pytest.raises(BadInput, match="that its transition table does not contain"):
        run_external(create_scaled_taxi, {"world.compiled": True})


def test_masks_are_enforced_and_truncation_is_not_termination(run_external):
    results = run_external("Line", {"world.steps": 5, "world.success_reward": 1.0, "episodes": 40})
    assert results.steps().filter(observation=0)["action"].unique().to_list() == [1]
    by_outcome = results.episodes.group_by("outcome").agg(
        pl.mean("success", "return"), pl.max("steps")
    )
    assert by_outcome.sort("outcome").drop("steps").rows() == [
        ("success", 1, 1),
        ("truncated", 0, 0),
    ]
    assert by_outcome["steps"].max() == 5


def test_agents_join_and_leave_and_only_partners_exchange_messages(run_external):
    settings = {
        "transfer.method": "etl",
        "evaluation": {"every": 6, "episodes": 2},
    } | TABLE_LEARNER
    results = run_external("Market", settings)
    assert sorted(results.episodes.select("seat", "steps", "outcome").unique().rows()) == [
        ("agent-0", 5, "truncated"),
        ("buyer-0", 3, "terminated"),
        ("buyer-1", 4, "truncated"),
        ("seller-0", 5, "truncated"),
    ]
    agent_costs = results.costs.filter(pl.col("sender") != "world", pl.col("receiver") != "world")
    assert {*agent_costs["sender"], *agent_costs["receiver"]} == {"buyer-0", "buyer-1"}
    assert "advice" in agent_costs["kind"]
    assert results.summary["lanes"][0]["success_rate"] is None
    assert results.report().is_file()


def test_agents_of_tuple_env_terminate_independently(run_external):
    assert run_external("Pair").episodes.select("seat", "steps").unique().sort("seat").rows() == [
        ("agent-0", 2),
        ("agent-1", 4),
    ]


def test_custom_agent_receives_original_observation(run_external):
    records = []

    class RecordingAgent(memefield.Agent):
        def act(self, view):
            records.append((self.partners, view.observation, view.legal))
            return view.legal[-1]

    run_external(
        "Market",
        {"episodes": 1} | TABLE_LEARNER,
        agents={"buyer-1": RecordingAgent, "agent": RecordingAgent},
    )
    assert [record[1] for record in records if record[0] == ()] == ["", "é", "éé", "ééé", "éééé"]
    partners, observation, legal = records[-2] if records[-2][0] else records[-1]
    assert (partners, observation["time"], legal) == (("buyer-0",), 3, (1, 2))
    assert observation["action_mask"].tolist() == [0, 1, 1]


@pytest.mark.parametrize("world", ["Line", "StatefulLine", "GlobalRngLine", "Market"])
def test_resumed_run_matches_uninterrupted_run(run_external, tmp_path, world):
    learner = TABLE_LEARNER if world == "Market" else {}  # the others have no learner
    settings = {"evaluation": {"every": 2, "episodes": 3}} | learner
    settings |= {} if world == "StatefulLine" else {"world.renew_steps": 9}
    options = {"agents": {"agent-0": InterruptingAgent}, "seeds": "0-2"}
    uninterrupted = run_external(world, settings, **options)
    run_directory = run_until_interrupt(run_external, tmp_path, world, settings, **options)
    resumed = memefield.resume(
        run_directory, world=f"{WORLDS_PATH}:{world}", agents=options["agents"]
    )
    assert get_fingerprints(resumed) == get_fingerprints(uninterrupted)
    assert resumed.episodes.equals(uninterrupted.episodes)
    # Other lanes, evaluation and renewal do not affect a lane's fingerprint.
    single_lane = run_external(
        world, {"world.renew_steps": 0} | learner, **options | {"seeds": "2"}
    )
    assert get_fingerprints(single_lane) == get_fingerprints(uninterrupted)[2:]


@pytest.mark.parametrize(("world", "is_renewed"), [("Line", True), ("StatefulLine", False)])
def test_environment_that_remembers_is_never_renewed(world, is_renewed):
    code = bind_code({"custom": f"{WORLDS_PATH}:{world}"})
    plan = load_plan("external", {"world.env": "custom", "world.renew_steps": 1}, code)
    env = RecordedEnv(plan.scenarios[0], 0, load_bindings(code))
    env.reset(0)
    env.step([1])
    assert env.needs_renewal() == is_renewed


def test_nondeterministic_env_is_reported_and_cannot_resume(run_external, tmp_path, capsys):
    world, agents = f"{WORLDS_PATH}:UnseededLine", {"agent": InterruptingAgent}
    run_directory = run_until_interrupt(run_external, tmp_path, "UnseededLine", agents=agents)
    assert "UnseededLine does not repeat itself from a seed" in capsys.readouterr().err
    with pytest.raises(BadInput, match="UnseededLine does not repeat itself"):
        memefield.resume(run_directory, world=world, agents=agents)
    with pytest.raises(RunFailed, match="UnseededLine does not repeat itself"):
        list(run_conformance_checks(None, world=world))


def test_check_passes_stateful_env_with_note():
    lines = list(run_conformance_checks(None, world=f"{WORLDS_PATH}:StatefulLine"))
    assert "ok: it resumes exactly from a checkpoint" in lines
    assert lines[-1].startswith("note: an episode depends on those before it")


def test_env_exception_shows_only_user_frames_and_keeps_results(run_external, tmp_path, capsys):
    with pytest.raises(RunFailed, match=r"FailingLine raised ZeroDivisionError.*worlds\.py"):
        run_external("FailingLine", {"episodes": 200}, out=tmp_path / "broken")
    traceback_files = re.findall(r'File "(.*?)"', capsys.readouterr().err)
    assert set(traceback_files) == {str(WORLDS_PATH)}
    assert memefield.read_table(tmp_path / "broken", "episodes").height == 149


def define_line_variant(**attributes):
    return type("LineVariant", (Line,), attributes)


@pytest.mark.parametrize(
    ("world", "settings", "reason"),
    [
        (None, {"world.env": "Pendulum-v1"}, "has continuous actions"),
        (None, {"world.env": "os:Taxi-v4"}, "should be a registered id"),
        (None, {"world.env": "Taxy-v4"}, "did you mean Taxi-v4"),
        (None, {"world.env": "custom"}, "add --code custom="),
        (None, {"world.env": "CartPole-v1", "world.compiled": True}, "cannot be compiled"),
        (None, {"curriculum.stages": [{"args": {"map_name": "8x8"}}]}, "different seats or spaces"),
        (None, {"transfer.method": "etl"}, "need partners.*world.copies"),
        ("Pair", {"world.copies": 2}, "with 2 agents, and world.copies = 2"),
        ("Line", {"world.args.colour": 1}, "unexpected keyword argument"),
        (define_line_variant(observation_space=spaces.Box(0, 1, (199, 199))), {}, "158,404 bytes"),
        (define_line_variant(observation_space=spaces.Box(0, 1, (2,))), {}, r"has shape \(1,\)"),
        (
            define_line_variant(observation_space=spaces.Sequence(spaces.Discrete(2))),
            {},
            "does not flatten",
        ),
        (define_line_variant(agent_iter=None), {}, "is turn-based"),
    ],
)
def test_unsupported_env_is_refused_before_writing_output(
    run_external, tmp_path, world, settings, reason
):
    with pytest.raises(BadInput, match=reason):
        run_external(world, settings)
    assert not any(tmp_path.iterdir())


def test_curriculum_adds_mentor_and_preserves_target_seeds(run_external):
    stages = {"curriculum.stages": [{"args": {"goal": 2}, "episodes": 5}], "world.copies": 2}
    with_curriculum, without_curriculum = run_external("Line", stages), run_external("Line")
    assert with_curriculum.costs.filter(kind="advice", sender="mentor-0").height == 2
    assert with_curriculum.steps().filter(stage=0)["observation"].max() == 1
    assert [seed for seed, _ in read_logged_episodes(with_curriculum)[5:]] == [
        seed for seed, _ in read_logged_episodes(without_curriculum)
    ]


def test_reward_outside_probed_range_is_learned_by_mlp_and_fails_falcon(run_external):
    settings = {"episodes": 700, "samples": 40, "learner.kind": "mlp", "world.copies": 2}
    settings |= {"transfer.method": "etl", "world.args.goal": 3}
    advice_values = [
        message.rows["value"][0]
        for message in run_external("LateRewardLine", settings).messages("advice")
    ]
    assert min(advice_values[-30:]) > 10  # the first step is worth 20 * 0.9 ** 2
    del settings["samples"]
    with pytest.raises(RunFailed, match=r"FALCON was given the range.*world\.returns"):
        run_external("LateRewardLine", settings | {"learner.kind": "falcon"})


def test_verify_reads_missing_world_from_log(run_external, tmp_path):
    settings = {
        "evaluation": {"every": 2, "episodes": 2},
        "transfer.method": "etl",
    } | TABLE_LEARNER
    results = run_external("Market", settings, seeds="0-2")
    verify = partial(memefield.verify_log, results.path)
    with_world, without_world = verify(world=f"{WORLDS_PATH}:Market"), verify()
    assert (with_world.agrees, with_world.trusted) == (True, [])
    assert (without_world.agrees, without_world.simulated) == (True, with_world.simulated)
    assert "Taken from the log: the world." in str(without_world)
    (log_path,) = results.path.glob("*.mcap")
    assert memefield.read_table(log_path, "episodes").equals(results.episodes)


def test_study_partitions_condition_seeds_across_runs(run_external, tmp_path):
    (tmp_path / "s.toml").write_text(
        'seeds = "0-4"\n[[conditions]]\nbase = "external"\nepisodes = 12\nworld.steps = 20\n'
        'grid = { "table.rate" = [0.5, 0.9] }\n'
    )
    study = memefield.Results(
        run_study(
            tmp_path / "s.toml", world=Line, out=tmp_path / "study", jobs=1, play=play_in_process
        ).path
    )
    lanes = sorted((lane["label"], lane["seed"], lane["run"]) for lane in study.summary["lanes"])
    assert [seed for _, seed, _ in lanes] == [*range(5)] * 2
    assert len({name for *_, name in lanes[:5]}) == 2
    first_condition = study.lanes.filter(label=lanes[0][0]).sort("seed")
    assert first_condition["fingerprint"].to_list() == get_fingerprints(
        run_external(Line, seeds="0-4")
    )
    assert study.report().is_file()


def test_study_loads_without_its_world(tmp_path):
    (path := tmp_path / "s.toml").write_text(
        'settings = { base = "external", world.env = "Absent-v0" }\n[[conditions]]\nlabel = "a"\n'
        '[[conditions]]\nlabel = "b"\nminds_from = "a"\n'
    )
    assert [*load_study(path, load_environments=False).conditions] == ["a", "b"]
    with pytest.raises(BadInput, match="Gymnasium has no Absent-v0"):
        load_study(path)


def test_loaded_mentor_replaces_all_earlier_stages(run_external):
    curriculum = {"curriculum": {"stages": [{"args": {"goal": 2}}] * 2, "phi": 1.0}}
    trained = run_external("Line", {"episodes": 40, "exploration.start": 0.9, "minds.save": True})
    with_mentor = run_external(
        "Line", curriculum | {"minds": {"load": str(trained.path), "use": "mentor"}}
    )
    assert with_mentor.episodes["stage"].to_list() == [2] * 12
    assert with_mentor.steps()["action"].unique().to_list() == [1]  # straight to the goal
