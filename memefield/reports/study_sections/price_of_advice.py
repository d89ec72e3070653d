"""Success against bytes, over links with loss, delay and byte budgets."""

import polars as pl

from memefield.analysis.metrics import FIRST_FIFTH, LAST_TENTH, WHOLE_STAGE
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed, Estimate
from memefield.reports.charts.lines import LineChart, Panel, build_curve
from memefield.reports.claims import Check, Claim, check_lead
from memefield.reports.glossary import MINEFIELD_METHODS
from memefield.reports.model import Row, Section, StudyContent, Table

_BASELINES = {"etl": "conv", "etl-p": "mod-p", "ae": "conv", "ptl": "conv"}  # without advice
_DELAY_SWEEP_METHODS = {
    "The minefield": ("ptl", "etl+reuse"),
    "The lake, with a teacher": ("early+reuse",),
}
_SHARE_HEADING = "advice delivered in time, %"
_TERMS = {
    "gain|gains": "points of success over the same learners without advice",
    "half lost|half late": "a link that delivers half of the advice in time",
    "loss": "the chance that a message is lost",
    "late": "in a condition's name, the chance that a message is delayed",
    "age": "the ticks by which every message is late",
    "reuse": "a student keeps advice, and plays it when it is next in that state",
    "budget|budgets": "the bytes that a navigator may send in a mission",
}


def build_content(results: ResultSet) -> StudyContent:
    sections = [
        _build_budget_section(results),
        _build_link_section(results),
        _build_age_section(results),
    ]
    return StudyContent(_build_headline_table(results), sections, MINEFIELD_METHODS | _TERMS)


def _compute_share_in_time(results: ResultSet, label: str) -> BySeed:
    """Return the per cent of questions answered in time, or of tuples delivered in time."""
    is_question = pl.col("kind") == "ask"
    is_counted = (
        is_question
        if results.get_costs(label).select(is_question.any()).item()
        else pl.col("teaches")
    )
    in_time_rows = (pl.col("delivered") - pl.col("delayed")).clip(0).filter("teaches")
    share = results.sum_costs(label, 100 * in_time_rows) / results.sum_costs(
        label, pl.col("rows").filter(is_counted)
    )
    return share.with_bounds(0, 100)


def _get_link_labels(method: str, share: float) -> tuple[str, str]:
    """Return the labels of the lossy link and the delayed link that deliver `share` in time.

    Loss affects both a question and its answer, and delay only the answer. PTL sends no questions.
    """
    loss = 1 - (share if method == "ptl" else share**0.5)
    return f"{method} loss {loss:.3g}", f"{method} late {1 - share:g}"


def _check_advice_gain(results: ResultSet, label: str) -> Check:
    return check_lead(results, label, _BASELINES[label.split()[0]], WHOLE_STAGE)


def _build_gain_panel(results: ResultSet, title: str, link_parameter: str, x_label: str) -> Panel:
    curves = {}
    for method in _BASELINES:
        points = {}
        for label in results.conditions:
            if label == method or label.startswith(f"{method} {link_parameter} "):
                x_values = (
                    _compute_share_in_time(results, label)
                    if x_label == _SHARE_HEADING
                    else _sum_talk_megabytes(results, label)
                )
                points[x_values.estimate().mean] = _check_advice_gain(
                    results, label
                ).values.estimate()
        curves[method] = build_curve(points)
    return Panel(
        title, curves, x_label, results.metric.gain_heading, reference_lines={"no advice": 0}
    )


def _sum_talk_megabytes(results: ResultSet, label: str) -> BySeed:
    return results.sum_talk_bytes(label, 1e6)


def _build_headline_table(results: ResultSet) -> Table:
    rows: list[Row] = []
    for method in _BASELINES:
        loss_label, delay_label = _get_link_labels(method, 0.5)
        row: Row = {"method": method, "talk, MB": _sum_talk_megabytes(results, method).estimate()}
        for name, label in {
            "gain": method,
            "half lost": loss_label,
            "half late": delay_label,
        }.items():
            row[f"{name}, {results.metric.gain_unit}"] = _check_advice_gain(
                results, label
            ).estimate()
        rows.append(row)
    window = results.describe_span(results.conditions, WHOLE_STAGE)
    return Table("headline", f"What advice costs, and what it gains: {window}.", rows)


def _build_budget_section(results: ResultSet) -> Section:
    rows: list[Row] = []
    labels = [
        label for label, condition in results.conditions.items() if condition.group in _BASELINES
    ]
    unit = results.metric.gain_unit
    windows = {
        span: results.describe_span(labels, span) for span in (FIRST_FIFTH, LAST_TENTH, WHOLE_STAGE)
    }
    for label in labels:
        baseline = results.conditions[label].against
        gains = {
            f"{window}, {unit}": check_lead(results, label, baseline, span).estimate()
            for span, window in windows.items()
        }
        megabytes = _sum_talk_megabytes(results, label)
        rows.append(
            {
                "condition": label,
                "talk, MB": megabytes.estimate(),
                _SHARE_HEADING: _compute_share_in_time(results, label).estimate(),
                **gains,
                f"{unit} per MB": (
                    check_lead(results, label, baseline, WHOLE_STAGE).values / megabytes
                ).estimate(),
            }
        )
    caption = "Each method under rising budgets, and last with no limit."
    panel = _build_gain_panel(results, "", "budget", "talk, MB, mean of seeds")
    items: list[LineChart | Table] = [LineChart("price", caption, [panel], mark_all_points=True)]
    if rows:
        items.append(Table("prices", "Gains over the same learner without advice.", rows))
    claims = [
        Claim(
            "our question",
            f"{method} helps {description}",
            [_check_advice_gain(results, label)],
            "price",
        )
        for method in _BASELINES
        for description, label in {
            "over a perfect link": method,
            "on 80 bytes a mission": f"{method} budget 80",
        }.items()
    ]
    text = (
        "Advice may speed a team up without changing where it ends, so gains are over all "
        "missions unless it says otherwise. eTL-P is compared with Mod-P and the others with "
        "Conv-MAS. Bytes are the payloads that navigators send each other, lost or not."
    )
    return Section("The price of advice", text, items, claims)


def _build_link_section(results: ResultSet) -> Section:
    rows: list[Row] = []
    claims, unit = [], results.metric.gain_unit
    for method in _BASELINES:
        for loss_label, delay_label in (_get_link_labels(method, share) for share in (0.5, 0.25)):
            rows.append(
                {
                    "lost": loss_label,
                    "late": delay_label,
                    "lost: in time, %": _compute_share_in_time(results, loss_label).estimate(),
                    "late: in time, %": _compute_share_in_time(results, delay_label).estimate(),
                    f"lost: gain, {unit}": _check_advice_gain(results, loss_label).estimate(),
                    f"late: gain, {unit}": _check_advice_gain(results, delay_label).estimate(),
                    f"lost vs late, {unit}": check_lead(
                        results, loss_label, delay_label, WHOLE_STAGE
                    ).estimate(),
                }
            )
        for status, label in zip(("lost", "late"), _get_link_labels(method, 0.5), strict=True):
            text = f"{method} helps with half its advice {status}"
            claims.append(
                Claim("our question", text, [_check_advice_gain(results, label)], "equal-shares")
            )
    labels = "etl-p loss 1.0", "mod-p"
    lossy_fingerprints, baseline_fingerprints = map(results.get_fingerprints, labels)
    is_equal = BySeed(
        (
            (seed, lossy_fingerprints[seed] == baseline_fingerprints[seed])
            for seed in lossy_fingerprints.keys() & baseline_fingerprints.keys()
        ),
        labels,
    )
    check = Check("the same moves, as 1 or 0", is_equal, 1, every_seed=True)
    claims.append(
        Claim("our question", "With total loss, eTL-P is Mod-P move for move", [check], "links")
    )
    panels = [
        _build_gain_panel(results, "Loss", "loss", _SHARE_HEADING),
        _build_gain_panel(results, "Delay", "late", _SHARE_HEADING),
    ]
    items: list[LineChart | Table] = [
        LineChart(
            "links", "Gain against the share that was measured.", panels, mark_all_points=True
        ),
        Table("equal-shares", "Loss beside delay, at equal shares delivered in time.", rows),
    ]
    text = (
        "Loss strikes a question and then its answer, and delay only the answer, so the two are "
        "compared by the share of advice that arrives in time. Late advice is discarded here. Late "
        "fitness and tuples still apply."
    )
    return Section("Loss and delay", text, items, claims)


def _build_age_section(results: ResultSet) -> Section:
    panels = []
    rows: list[Row] = []
    for title, methods in _DELAY_SWEEP_METHODS.items():
        points: dict[str, dict[float, Estimate]] = {method: {} for method in methods}
        for label, condition in results.conditions.items():
            if (method := label.partition(" age ")[0]) in methods:
                age, baseline = condition.settings["link.delay"], condition.against
                points[method][age] = gain = check_lead(
                    results, label, baseline, WHOLE_STAGE
                ).estimate()
                rows.append({"condition": label, results.metric.gain_heading: gain})
        curves = {method: build_curve(estimates) for method, estimates in points.items()}
        y_label, levels = results.metric.gain_heading, {"no advice": 0}
        panels.append(
            Panel(
                title,
                curves,
                "age, ticks",
                y_label,
                reference_lines=levels,
                world=title,
                is_sweep=True,
            )
        )
    items: list[LineChart | Table] = [
        LineChart("age", "Gain against age.", panels, mark_all_points=True)
    ]
    if rows:
        items.append(Table("ages", "The same as a table.", rows, is_collapsed=True))
    text = "Late advice can be used only for the state that it answers, when that comes again."
    return Section("The age of advice", text, items)
