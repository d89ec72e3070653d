"""`prediction_accuracy` and `on_prediction`, against the actions that the predators sent."""

import numpy as np
import polars as pl

from agents.minefield.predator import Predator
from agents.student.actor import Student
from broker.message import ACT

SETTINGS = {"episodes": 60, "predator.drill_episodes": 200}


def record_predictions(play, settings, navigator_count=3):
    """Return the run, its checked predictions, and the actions by (predator, tick)."""
    batches, actions = [], {}

    class RecordingPredator(Predator):
        def handle(self, cue, tick, messages):
            replies = super().handle(cue, tick, messages)
            if cue == "observe" and replies:
                actions[self._config.seat, tick] = int(replies[-1].rows(ACT)["action"][0])
            return replies

    def create_navigator(config):
        return Student(config._replace(on_prediction=batches.append))

    agents = {f"navigator-{index}": create_navigator for index in range(navigator_count)}
    agents |= {f"predator-{index}": RecordingPredator for index in range(3)}
    run = play("etl-p", SETTINGS | settings, agents=agents)
    rows = np.concatenate(batches)
    return run, pl.DataFrame({name: rows[name].tolist() for name in rows.dtype.names}), actions


def test_measure_is_the_share_of_own_and_teachers_predictions_that_were_right(play, monkeypatch):
    monkeypatch.setattr("agents.opponents.prediction.FLUSH_EPISODES", 7)
    run, rows, actions = record_predictions(play, {"evaluation": {"every": 20, "episodes": 2}})
    sent = [actions[key] for key in rows.select("opponent", "tick").iter_rows()]
    assert rows["actual_action"].to_list() == sent
    is_own = pl.col("predictor") == pl.col("student")
    assert set(rows.select(is_own, "model").iter_rows()) == {(True, "true"), (False, "")}

    rows = rows.with_columns(is_correct=pl.col("predicted_action") == pl.Series(sent))
    expected = rows.group_by("student", "episode").agg(pl.col("is_correct").mean())
    measures = pl.read_parquet(run.measures).filter(name="prediction_accuracy")
    assert sorted(measures.select("seat", "episode", "value").rows()) == sorted(expected.rows())
    report = run.read_summary()["lanes"][0]["seats"]["navigator-1"]
    is_correct = rows.filter(student="navigator-1")["is_correct"]
    assert report["predictions_checked"] == len(is_correct) > is_correct.sum()
    assert report["predictions_correct"] == is_correct.sum()


def test_true_model_is_always_right_without_partners(play):
    _, rows, _ = record_predictions(play, {"world.navigators": 1, "transfer.method": "none"}, 1)
    assert len(rows) > 50
    assert rows["predicted_action"].equals(rows["actual_action"])
