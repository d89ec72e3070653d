import pytest

from broker.errors import BadInput
from memefield.studies.definition import Condition
from memefield.studies.partitioning import partition_into_runs
from world import dqn_memory
from world.learners import DqnSettings
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory

CARTPOLE = {"world.env": "CartPole-v1", "learner.kind": "dqn", "dqn.hidden": [8]}
NETWORK_BYTES = 16 * (5 * 8 + 9 * 2) + 56 * 4
ENTRY_BYTES = 16 + 4 * 4 + 1


@pytest.mark.parametrize(
    ("state_bytes", "expected"), [(16, 50_000), (84 * 84, 4744), (210 * 160 * 3, 1000)]
)
def test_default_replay_size_falls_with_the_size_of_a_state(state_bytes, expected):
    assert dqn_memory.get_replay_size(DqnSettings(), state_bytes, 4) == expected
    assert dqn_memory.get_replay_size(DqnSettings(replay_size=7), state_bytes, 4) == 7


def test_estimate_counts_each_dqn_seat_with_its_own_settings():
    seats = {"agent-1": {"learner": {"kind": "table"}}, "agent-2": {"dqn": {"replay_size": 10}}}
    (scenario,) = load_plan("external", CARTPOLE | {"world.copies": 3, "seats": seats}).scenarios
    assert dqn_memory.estimate_lane_bytes(scenario) == 2 * NETWORK_BYTES + 50_010 * ENTRY_BYTES


@pytest.mark.parametrize(
    ("memory_bytes", "message"),
    [(2**40, "3.22 GB, which a checkpoint can hold.* 9 lanes"), (4e9, "1.00 GB, 1/4 .* 3 lanes")],
)
def test_run_that_cannot_fit_is_refused_before_it_is_created(
    tmp_path, monkeypatch, memory_bytes, message
):
    monkeypatch.setattr(dqn_memory, "get_physical_memory_bytes", lambda: int(memory_bytes))
    plan = load_plan("external", CARTPOLE | {"seeds": "0-9", "dqn.replay_size": 10**7})
    with pytest.raises(BadInput, match=f"would take 3.30 GB; expected at most {message}"):
        RunDirectory.create(plan, tmp_path / "run", "none")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("base", ["external", "conv"])
def test_study_divides_the_seeds_between_runs_that_fit(base):
    settings = {"learner.kind": "dqn", "dqn.replay_size": 6 * 10**6, "seeds": "0-29"}
    settings |= CARTPOLE if base == "external" else {"world.navigators": 1}
    (scenario,) = load_plan(base, settings).scenarios
    runs = partition_into_runs({base: Condition(scenario)}, 1)
    assert len(runs) == {"external": 6, "conv": 10}[base]  # 5 lanes of 198 MB, or 3 of 330 MB
