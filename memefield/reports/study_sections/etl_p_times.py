"""The training and prediction costs of opponent models: Hou et al. (2021), Tables III and V, Figure
8.
"""

from memefield.analysis.metrics import Span
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed, Curve
from memefield.analysis.timing import average_repeats, compute_milliseconds
from memefield.reports.charts.lines import LineChart, Panel
from memefield.reports.claims import Check, Claim, check_lead
from memefield.reports.model import Row, Section, Table

SEATS = ("navigator-0", "navigator-1", "navigator-2")
TOLERANCE_POINTS = 3  # points within which the paper's "about" and "competitive" are taken to hold
TIMING_MARKER = ", timing "  # in the label of a repeat

# Table III: MT in ms, PN, and PT in s.
PAPER_COSTS = {
    ("etl-p three", SEATS[0]): (46, 11688, 2.55),
    ("etl-p three", SEATS[1]): (53, 14037, 3.43),
    ("etl-p three", SEATS[2]): (325, 18787, 51.10),
    ("etl-p three", None): (141, 14837, 19.02),
    ("mod-all three", None): (419, 17558, 41.90),
}
# Table V: SR, MT in ms, PT in s, and the ratio.
PAPER_SELECTION = {
    "mod-p ms-c": (55.76, 729.23, 35.65, 0.37),
    "mod-p ms-cd": (55.36, 489.55, 25.31, 0.51),
}
_TRAINING_TIME = "training_seconds"
_PREDICTION_TIME = "prediction_seconds"
_PREDICTION_WORK = "prediction_work"


def build_model_costs_section(results: ResultSet) -> Section:
    count_rows: list[Row] = [
        {
            "condition": label,
            "seat": seat or "mean",
            "PN": _count_predictions(results, label, seat).estimate(),
            "paper PN": paper_prediction_count,
            "work, millions": (results.get_reported_values(label, _PREDICTION_WORK, seat) / 1e6)
            .with_bounds(0)
            .estimate(),
        }
        for (label, seat), (_, paper_prediction_count, _) in PAPER_COSTS.items()
    ]
    time_rows: list[Row] = [
        {
            "condition": label,
            "seat": seat or "mean",
            "MT, ms": _compute_time_ms(results, label, _TRAINING_TIME, seat).estimate(),
            "paper MT, ms": paper_training_ms,
            "PT, ms": _compute_time_ms(results, label, _PREDICTION_TIME, seat).estimate(),
            "paper PT, ms": 1000 * paper_prediction_seconds,
        }
        for (label, seat), (paper_training_ms, _, paper_prediction_seconds) in PAPER_COSTS.items()
    ]
    split_label, all_label = "etl-p three", "mod-all three"

    def check_saving(quantity: str, split_cost: BySeed, all_cost: BySeed) -> list[Check]:
        # Divide by the mean: one seed with small models would dominate a mean of per-seed ratios.
        share = (all_cost - split_cost) * 100 / all_cost.estimate().mean
        return [Check(f"saving in {quantity}, of Mod-All's mean", share, unit="%")]

    training_checks, prediction_checks = (
        check_saving(
            quantity,
            _compute_time_ms(results, split_label, name),
            _compute_time_ms(results, all_label, name),
        )
        for quantity, name in (
            ("MT", _TRAINING_TIME),
            (f"PT over {_describe_timed_length(results, split_label)}", _PREDICTION_TIME),
        )
    )
    work_checks = check_saving(
        "work",
        results.get_reported_values(split_label, _PREDICTION_WORK),
        results.get_reported_values(all_label, _PREDICTION_WORK),
    )
    *coarser_counts, finest_counts = (
        _count_predictions(results, split_label, seat) for seat in SEATS
    )
    frequency_checks = [
        Check(f"PN, vigilance 0.9 vs {name}", finest_counts - counts)
        for name, counts in zip(("0.1", "0.4"), coarser_counts, strict=True)
    ]
    claims = [
        Claim("Table III", text, checks, figure)
        for text, checks, figure in (
            (
                "eTL-P trains for less time than Mod-All (paper: 66% less)",
                training_checks,
                "table-3",
            ),
            (
                "eTL-P predicts for less time than Mod-All (paper: 55% less)",
                prediction_checks,
                "table-3",
            ),
            (
                "The navigator of highest vigilance predicts most often",
                frequency_checks,
                "table-3-counts",
            ),
        )
    ]
    claims.append(
        Claim(
            "our control",
            "eTL-P consults fewer weights than Mod-All",
            work_checks,
            "table-3-counts",
        )
    )
    items = [
        Table(
            "table-3",
            f"Table III, times. {_describe_timing(results, [split_label, all_label])}",
            time_rows,
        ),
        Table("table-3-counts", "Table III, counts for a navigator in a whole run.", count_rows),
    ]
    text = (
        "The paper's times follow the size of its models, which work counts. Ours need not, as "
        "a kernel scans 64 categories at once. Times compare two methods, not two machines."
    )
    return Section("What three models cost", text, items, claims)


def build_selection_section(results: ResultSet) -> Section:
    rows: list[Row] = []
    time_rows: list[Row] = []
    total_times, ratios, curves = {}, {}, {}
    metric = results.metric
    for label, paper_values in PAPER_SELECTION.items():
        training_time = _compute_time_ms(results, label, _TRAINING_TIME)
        prediction_time = _compute_time_ms(results, label, _PREDICTION_TIME)
        total_times[label] = training_time + prediction_time
        ratios[label] = _compute_timed_gain(results, label) / total_times[label] * 1000
        rows.append(
            {
                "condition": label,
                metric.heading: results.compute_scores(label).estimate(),
                f"paper, {metric.unit}": paper_values[0],
                "work, millions": (results.get_reported_values(label, _PREDICTION_WORK) / 1e6)
                .with_bounds(0)
                .estimate(),
            }
        )
        time_rows.append(
            {
                "condition": label,
                "MT, ms": training_time.estimate(),
                "paper MT, ms": paper_values[1],
                "PT, ms": prediction_time.estimate(),
                "paper PT, ms": paper_values[2] * 1000,
                f"ratio, {metric.gain_unit}/s": ratios[label].estimate(),
                f"paper ratio, {metric.gain_unit}/s": paper_values[3],
                "selection, ms": _compute_time_ms(
                    results, label, "selection_seconds", SEATS[0]
                ).estimate(),
            }
        )
        curve, episodes = results.compute_curve(label), _count_timed_episodes(results, label)
        x = training_time.estimate().mean + prediction_time.estimate().mean * curve.x / max(
            episodes, 1
        )
        is_timed = (curve.x <= episodes) & bool(total_times[label])
        curves[label] = Curve(
            x[is_timed], curve.mean[is_timed], curve.low[is_timed], curve.high[is_timed]
        )
    coverage_label, diversity_label = PAPER_SELECTION
    length_text = _describe_timed_length(results, coverage_label)
    items: list[LineChart | Table] = [
        Table("table-5", f"Table V: {results.describe_span(PAPER_SELECTION)}.", rows),
        Table(
            "table-5-times",
            f"Table V, times. {_describe_timing(results, [coverage_label, diversity_label])} "
            "The ratio is the gain on Conv-MAS by then, per second of MT + PT (equation 9). "
            "Selection is in neither.",
            time_rows,
        ),
    ]
    if any(total_times.values()):
        caption = f"Figure 8, over {length_text}. PT is measured in all, and spread evenly here."
        panel = Panel("", curves, "MT + PT for a navigator, ms", metric.heading)
        items.append(LineChart("figure-8", caption, [panel]))
    equivalence_check = check_lead(results, coverage_label, diversity_label)._replace(
        low=-TOLERANCE_POINTS, high=TOLERANCE_POINTS
    )
    time_check = Check(
        f"MT + PT over {length_text}, MS-C vs MS-CD",
        total_times[coverage_label] - total_times[diversity_label],
        unit="ms",
    )
    ratio_check = Check(
        f"ratio after {length_text}, MS-CD vs MS-C",
        ratios[diversity_label] - ratios[coverage_label],
        unit=f"{metric.gain_unit}/s",
    )
    work = (
        results.get_reported_values(coverage_label, _PREDICTION_WORK)
        - results.get_reported_values(diversity_label, _PREDICTION_WORK)
    ) / 1e6
    work_check = Check("work, MS-C vs MS-CD", work, unit="millions")
    claims = [
        Claim("Table V", "MS-C and MS-CD succeed about equally", [equivalence_check], "table-5"),
        Claim("Table V", "MS-C costs more time than MS-CD", [time_check], "table-5-times"),
        Claim("Table V", "MS-CD has the higher efficiency ratio", [ratio_check], "table-5-times"),
        Claim("our control", "MS-C consults more weights than MS-CD", [work_check], "table-5"),
    ]
    return Section("Coverage and diversity", "", items, claims)


def _find_repeats(results: ResultSet, label: str) -> list[str]:
    """Return the labels of the timing repeats of `label`, or [`label`] if the study has none.

    In the latter case its times count only if it ran alone.
    """
    planned = results.record["conditions"]
    return [other for other in planned if other.startswith(label + TIMING_MARKER)] or [label]


def _compute_time_ms(results: ResultSet, label: str, name: str, seat: str | None = None) -> BySeed:
    return compute_milliseconds(results, _find_repeats(results, label), name, seat)


def _count_timed_episodes(results: ResultSet, label: str) -> int:
    lengths = (
        results.compute_last_stage_length(repeat).values.values()
        for repeat in _find_repeats(results, label)
    )
    return int(max((length for repeat_lengths in lengths for length in repeat_lengths), default=0))


def _describe_timed_length(results: ResultSet, label: str) -> str:
    episodes = _count_timed_episodes(results, label)
    return f"{episodes:,} missions" if episodes else "a run"


def _describe_timing(results: ResultSet, labels: list[str]) -> str:
    run_counts = {
        label: len(_compute_time_ms(results, label, _PREDICTION_TIME)) for label in labels
    }
    if not (timed_labels := [label for label in labels if run_counts[label]]):
        return "Not measured: a time is a condition's own only if that had a run to itself."
    lengths = " or ".join(
        dict.fromkeys(_describe_timed_length(results, label) for label in timed_labels)
    )
    counts = " or ".join(map(str, sorted({count for count in run_counts.values() if count > 1})))
    interval_text = (
        f"Intervals are over {counts} such runs" if counts else "One run has no interval"
    )
    return (
        f"Ours are for {lengths}, in a run that held one condition; the paper's are for 5,000. "
        f"{interval_text}."
    )


def _compute_timed_gain(results: ResultSet, label: str) -> BySeed:
    """Return, by repeat, its seeds' gain over Conv-MAS in the last tenth of the timed missions."""
    full_length = max(results.compute_last_stage_length(label).values.values(), default=1)
    stop = round(100 * _count_timed_episodes(results, label) / full_length)
    gains = check_lead(results, label, "conv", Span(stop * 9 // 10, stop)).values

    def select_repeat_gains(repeat: str) -> BySeed:
        return BySeed((seed, gains.values.get(seed)) for seed in results.get_seeds(repeat))

    means = average_repeats(results, _find_repeats(results, label), select_repeat_gains)
    return BySeed(means.values.items(), means.labels | gains.labels)


def _count_predictions(results: ResultSet, label: str, seat: str | None) -> BySeed:
    self_key, student_key = ("predictions", "predictions_for_students")
    return (
        results.get_reported_values(label, self_key, seat)
        + results.get_reported_values(label, student_key, seat)
    ).with_bounds(0)
