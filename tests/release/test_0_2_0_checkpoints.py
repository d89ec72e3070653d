"""A checkpoint of release 0.2.0 resumes from its tick, and gives that release's outcome."""

import pytest

import memefield
from tests.release.v0_2_0.outcomes import EXPECTED, get_outcome, select_code_arguments
from world.simulation.clock import Clock

pytestmark = pytest.mark.usefixtures("in_0_2_0_directory")


@pytest.fixture
def played_ticks(monkeypatch):
    ticks, step = [], Clock.step

    def record_and_step(clock):
        ticks.append(clock.tick)
        return step(clock)

    monkeypatch.setattr(Clock, "step", record_and_step)
    return ticks


@pytest.mark.parametrize("name", EXPECTED["checkpoints"])
def test_checkpoint_continues_from_its_tick_to_the_undisturbed_outcome(name, played_ticks):
    case, path = EXPECTED["checkpoints"][name], f"checkpoints/{name}"
    results = memefield.resume(path, **select_code_arguments(case), in_process=True)
    assert played_ticks[0] == case["tick_count"] // 2 + 1
    assert get_outcome(results) == case["outcome"]


def test_unfinished_study_continues_from_its_tick(played_ticks):
    case = EXPECTED["studies"]["unfinished-study"]
    results = memefield.study(**case["arguments"], out="unfinished-study", in_process=True)
    assert played_ticks[0] == 41
    assert get_outcome(results) == case["outcome"]
