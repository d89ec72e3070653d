"""The sentences and latency figures of the report's section on the log.

replays/export/test_analysis_tables.py checks its other figures against the tables of the log.
"""

import polars as pl
import pytest

from broker.errors import BadInput
from memefield.analysis.result_set import ResultSet
from memefield.reports.common_sections.log_analysis import build_log_section
from memefield.reports.log_totals import read_log_totals
from memefield.reports.report import write_report
from tests.memefield.reports.synthetic import rewrite_summary
from world.results.latency_table import build_latency_table
from world.storage.table_files import write_table

SETTINGS = {"seeds": 0, "episodes": 4, "predator.drill_episodes": 50}


@pytest.fixture
def run(play):
    return play("etl-p", SETTINGS)


def build_section(*runs):
    paths = [run.path for run in runs]
    return build_log_section(ResultSet(*paths), read_log_totals(paths, None))


def test_latency_is_drawn_by_seat_and_interval_or_said_to_be_missing(run):
    assert "no latency" in build_section(run).text
    row = {"seat": "navigator-1", "round_trip": "ask_advice", "count": 5, "p90_ms": 9, "p99_ms": 9}
    rows = [row | {"first_tick": 0, "last_tick": 15, "p50_ms": 2.0}]
    rows += [row | {"first_tick": 16, "last_tick": 20, "p50_ms": 3.0}]
    write_table(run.latency, build_latency_table(rows).lazy())
    rewrite_summary(run)
    section = build_section(run)
    (chart,) = (item for item in section.items if item.name == "latency-curves")
    actual = chart.to_dataframe().select("series", "ticks", "median, ms").rows()
    assert actual == [("navigator-1", 16, 2), ("navigator-1", 21, 3)]
    assert "Ask to advice carries" in chart.caption
    assert section.text == "Figures are means over seeds. Episodes are counted over all stages."


def test_pooled_seeds_without_a_log_are_left_out_of_the_means(run, play):
    section = build_section(run, play("etl-p", SETTINGS | {"seeds": 1}, log="none"))
    assert "Seeds that have no log are left out" in section.text
    (teachers,) = (item for item in section.items if item.name == "teachers")
    expected = pl.read_parquet(run.costs).filter(kind="ask")["rows"].sum()
    assert teachers.to_dataframe()["asked"].sum() == expected
    assert "correlation" in teachers.caption


@pytest.mark.parametrize(("skip_log", "error"), [(True, "reads none"), (False, "mine")])
def test_unused_code_is_rejected(run, skip_log, error):
    with pytest.raises(BadInput, match=error):
        write_report(run.path, code={"mine": "mine.py:Mine"}, skip_log=skip_log)
