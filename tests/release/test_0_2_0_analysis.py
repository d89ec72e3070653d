"""The analysis tables of a log that release 0.2.0 wrote."""

import polars as pl
import pytest

import memefield

pytestmark = pytest.mark.usefixtures("in_0_2_0_directory")


def test_totals_equal_the_stored_ledger():
    costs = memefield.Results("etl-p").costs
    costs = costs.filter(pl.col("sender") != "world", pl.col("receiver") != "world")
    mechanisms, advice = (memefield.read_table("etl-p", name) for name in ("mechanisms", "advice"))
    assert mechanisms["payload_bytes"].sum() == costs["payload_bytes"].sum()
    expected = costs.filter(kind="advice").select(pl.sum("rows", "delivered")).row(0)
    assert (len(advice), advice["is_delivered"].sum()) == expected


def test_predictions_include_the_students_own():
    predictions = memefield.read_table("etl-p", "predictions")
    assert set(predictions["predictor"] == predictions["student"]) == {False, True}
