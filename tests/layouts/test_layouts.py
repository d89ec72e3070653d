"""A few draws of each layout. `python -m tests.layouts.draws 2000` plays many."""

import pytest

from tests.layouts.draws import LAYOUT_WEIGHTS, check_draw
from world.config.plan import Plan
from world.scenarios.loading import load_plan

DRAWS = [
    (layout, seed)
    for layout, weight in LAYOUT_WEIGHTS.items()
    for seed in range(max(weight // 9, 1))
]


@pytest.mark.parametrize(("layout", "seed"), DRAWS)
def test_results_do_not_depend_on_the_layout(tmp_path, layout, seed):
    check_draw(f"{layout} {seed}", tmp_path, layout)


def test_mentor_serves_a_curriculum_and_a_taught_condition_in_one_run(play):
    settings = {"batches": 4, "samples": 40, "boards": 4, "seeds": "0"}
    teacher = play("attack-e8", settings | {"minds.save": True}, log="none")
    taught = {"minds.load": str(teacher.path), "minds.use": "teacher", "transfer.method": "early"}
    plans = [load_plan("attack-e15", settings), load_plan("attack-e8", settings | taught)]
    together = play(Plan([plan.scenarios[0] for plan in plans])).read_summary()["lanes"]
    alone = [play(plan).read_summary()["lanes"][0] for plan in plans]
    assert [lane["fingerprint"] for lane in together] == [lane["fingerprint"] for lane in alone]


def test_look_ahead_uses_only_the_models_that_its_lane_holds(tmp_path):
    check_draw(175, tmp_path)  # each navigator holds one of two candidates
