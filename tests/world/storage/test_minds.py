import polars as pl
import pytest

import memefield
from broker.errors import BadInput

CLASSIC = {"world.navigators": 2, "seeds": "0-1"}


def read_category_counts(run):
    return [
        [seat["categories"] for seat in lane["seats"].values()]
        for lane in run.read_summary()["lanes"]
    ]


def compute_early_success(run):
    return pl.read_parquet(run.episodes).filter(pl.col("episode") < 20)["success"].mean()


@pytest.fixture(scope="module")
def trained_run(play):
    return play("classic-etl-x", CLASSIC | {"episodes": 300, "minds.save": True})


def test_frozen_minds_succeed_and_stay_unchanged(play, trained_run):
    minds = {"minds": {"load": str(trained_run.path), "use": "evaluate", "save": True}}
    run = play("classic-etl-x", CLASSIC | {"episodes": 20} | minds)
    assert compute_early_success(run) > compute_early_success(trained_run) + 0.3
    assert (run.path / "minds.msgpack").read_bytes() == (
        trained_run.path / "minds.msgpack"
    ).read_bytes()


def test_loaded_minds_continue_learning(play, trained_run):
    run = play("classic-etl-x", CLASSIC | {"episodes": 100, "minds.load": str(trained_run.path)})
    assert read_category_counts(run)[0][0] > read_category_counts(trained_run)[0][0]


def test_mentor_minds_replace_earlier_curriculum_stages(play, trained_run):
    minds = {"minds": {"load": str(trained_run.path), "use": "mentor"}}
    curriculum = {"episodes": 20, "curriculum": {"rule": "remove-mines", "phi": 1.0}}
    run = play("classic-etl-x", CLASSIC | curriculum | minds)
    assert pl.read_parquet(run.episodes)["stage"].unique().to_list() == [3]
    assert run.read_summary()["messages"]["model"]["rows"] == sum(
        map(sum, read_category_counts(trained_run))
    )
    assert compute_early_success(run) > compute_early_success(trained_run) + 0.3


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"seeds": "5"}, "0 minds for seed 5"),
        ({"world.navigators": 7}, "no mind for navigator-2"),
        ({"falcon.mine_reach": 2}, "mine_reach 1, .* this needs .*mine_reach 2"),
        ({"falcon.tank_sonars": True}, "no falcon.tank_sonars; this needs"),
        ({"learner.kind": "table"}, "this needs navigators with a table"),
    ],
)
def test_incompatible_minds_are_refused(play, trained_run, settings, pattern):
    with pytest.raises(BadInput, match=pattern):
        play("classic-etl-x", CLASSIC | {"minds.load": str(trained_run.path)} | settings)


def test_single_saved_mind_is_loaded_by_every_seat(play):
    single_navigator_run = play(
        "classic-etl-x", CLASSIC | {"world.navigators": 1, "episodes": 30, "minds.save": True}
    )
    frozen = {"minds": {"load": str(single_navigator_run.path), "use": "evaluate"}, "episodes": 2}
    assert read_category_counts(play("classic-etl-x", CLASSIC | frozen)) == [
        counts * 2 for counts in read_category_counts(single_navigator_run)
    ]


def test_teacher_advises_and_is_excluded_from_scores(play, trained_run):
    short_settings = CLASSIC | {"episodes": 20}
    teacher_settings = {
        "minds": {"load": str(trained_run.path), "use": "teacher"},
        "transfer.method": "early",
    }
    run = play("classic-etl-x", short_settings | teacher_settings)
    assert (
        compute_early_success(run)
        > compute_early_success(play("classic-etl-x", short_settings)) + 0.3
    )
    seats = run.read_summary()["lanes"][0]["seats"]
    assert seats["mentor-0"]["categories"] == read_category_counts(trained_run)[0][0]
    assert seats["navigator-0"]["categories"] < seats["mentor-0"]["categories"]
    assert "success_rate" not in seats["mentor-0"]


def test_built_in_learner_inside_a_custom_mind_must_fit(tmp_path):
    class AskNobody(memefield.TeacherRule):
        def choose_teacher(self, view):
            return None

    def run_scenario(name, settings):
        settings = {"episodes": 2, "world.navigators": 2} | settings
        agents = {"navigator": AskNobody}
        return memefield.run("classic-etl", settings=settings, agents=agents, out=tmp_path / name)

    saved_run = run_scenario("saved", {"minds.save": True})
    with pytest.raises(BadInput, match=r"whole weights; this needs .*mine_reach 2"):
        run_scenario("loaded", {"minds.load": saved_run.path, "falcon.mine_reach": 2})
