import polars as pl
import pytest

from world.results.untrained_seats import mark_untrained_seats
from world.scenarios.loading import load_plan

MLP = {"learner.kind": "mlp", "episodes": 3, "world.navigators": 1, "minds.save": True}


@pytest.fixture(scope="module")
def untrained_run(play):
    return play("classic-conv", MLP, log="none")


@pytest.mark.parametrize(("spare_steps", "is_trained"), [(0, False), (1, True)])
def test_seat_is_marked_exactly_if_its_weights_never_changed(
    play, untrained_run, capsys, spare_steps, is_trained
):
    step_count = pl.read_parquet(untrained_run.episodes)["steps"].sum()
    run = play("classic-conv", MLP | {"samples": step_count - spare_steps}, log="none")
    minds = [(result.path / "minds.msgpack").read_bytes() for result in (untrained_run, run)]
    assert (minds[0] != minds[1]) == is_trained

    lanes = run.read_summary()["lanes"]
    lanes[0]["seats"]["navigator-0"].pop("untrained_stages", None)
    capsys.readouterr()
    mark_untrained_seats(load_plan(run.scenario), pl.scan_parquet(run.episodes), lanes)
    assert lanes[0]["seats"]["navigator-0"].get("untrained_stages") == (None if is_trained else 1)
    warning = f"navigator-0 played {step_count} steps of stage 0; expected more than samples"
    assert (warning in capsys.readouterr().err) != is_trained


@pytest.mark.parametrize(("step_count", "update_count"), [(12, 0), (13, 1)])
def test_dqn_seat_is_marked_exactly_if_it_had_no_update(play, step_count, update_count):
    settings = {"world.env": "CartPole-v1", "learner.kind": "dqn", "steps": step_count}
    settings["dqn"] = {"learning_starts": 9, "train_every": 4}
    (lane,) = play("external", settings, log="none").read_summary()["lanes"]
    assert lane["seats"]["agent-0"]["updates"] == update_count
    assert lane["seats"]["agent-0"].get("untrained_stages", 0) == 1 - update_count
