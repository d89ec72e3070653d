from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from memefield.analysis.statistics import Curve
from memefield.reports.charts.chart import Canvas
from memefield.reports.charts.lines import LineChart, Panel
from memefield.reports.charts.styles import GREEN, assign_styles
from memefield.reports.glossary import Glossary

SERIES_NAMES = [
    "conv",
    "classic-conv",
    "etl",
    "etl constant",
    "etl-p",
    "etl-p 99",
    "e8",
    "e9 adam",
    "mine",
]


def build_rising_curve(final_value):
    y = np.array([0.0, final_value])
    return Curve(np.array([1.0, 10.0]), y, y - 1, y + 1)


def test_method_has_same_style_in_every_panel():
    styles = assign_styles([[["conv", "etl-p"], ["etl-p staged", "mod-p"], ["etl-p", "etl-p 99"]]])
    assert styles["etl-p"] == styles["etl-p staged"] == assign_styles([[["etl-p"]]])["etl-p"]


@given(st.lists(st.lists(st.sampled_from(SERIES_NAMES), unique=True), max_size=6))
def test_series_in_a_panel_differ_in_colour_and_none_is_green(panels):
    styles = assign_styles([panels])
    for names in panels:
        assert len({styles[name].colour for name in names} - {GREEN}) == len(names)


def test_panels_share_scale_and_paper_score_is_in_inset():
    panels = [
        Panel(
            "", {"a": build_rising_curve(5), "b": build_rising_curve(5)}, "missions", "success, %"
        ),
        Panel(
            "", {"a": build_rising_curve(50)}, "missions", "success, %", {"a": 90, "not drawn": 500}
        ),
    ]
    chart, figure = LineChart("", "", panels), Figure()
    chart.draw(Canvas(figure, assign_styles([chart.get_series_names()]), is_narrow=False))
    left, right = figure.axes
    assert left.get_ylim() == right.get_ylim() == right.child_axes[0].get_ylim()
    assert 90 < left.get_ylim()[1] < 100
    assert [line.get_ydata()[-1] for line in right.lines] == [50]
    first_line, second_line = left.lines  # they coincide
    assert first_line.get_marker() != second_line.get_marker()
    assert first_line.get_markevery() != second_line.get_markevery()


def draw_sweep(*swept_values):
    x = np.array(swept_values, float)
    panel = Panel("", {"a": Curve(x, x * 0, x * 0 - 2, x * 0 + 3)}, "x", "y", is_sweep=True)
    chart, figure = LineChart("", "", [panel]), Figure()
    chart.draw(Canvas(figure, assign_styles([chart.get_series_names()]), is_narrow=True))
    figure.draw_without_rendering()
    return figure.axes[0]


def test_well_separated_sweep_values_become_ticks():
    assert draw_sweep(1, 2, 4).get_xticks().tolist() == [1, 2, 4]
    assert draw_sweep(0, 1, 30, 1000).get_xticks().tolist() == [0, 1, 30, 1000]


@pytest.mark.parametrize(
    "swept_values", [(100, 5290, 5300), (0, 100, 167, 1000), (0.101, 0.102, 0.9)]
)
def test_sweep_tick_labels_never_overlap(swept_values):
    boxes = [label.get_window_extent() for label in draw_sweep(*swept_values).get_xticklabels()]
    assert len(boxes) > 1
    assert not any(left.overlaps(right) for left, right in pairwise(boxes))


def test_single_point_shows_its_interval():
    assert draw_sweep(5).collections[-1].get_segments()[0].tolist() == [[5, -2], [5, 3]]


def test_chart_data_has_names_units_and_paper_score():
    panel = Panel("Teams", {"a": build_rising_curve(50)}, "missions", "success, %", {"a": 63})
    assert LineChart("", "", [panel]).to_dataframe().row(-1, named=True) == {
        "panel": "Teams",
        "series": "a",
        "missions": 10,
        "success, %": 50,
        "success, % low": 49,
        "success, % high": 51,
        "the paper's final success, %": 63,
    }


def test_glossary_defines_term_only_at_first_use():
    glossary = Glossary({"eTL": "asks", "eTL-P": "predicts, by seed", "seed|seeds": "a repeat"})
    assert list(glossary.pop_definitions("etl-p wins")) == ["eTL-P", "seed"]
    assert list(glossary.pop_definitions("etl-p and etl, on ten seeds")) == ["eTL"]
