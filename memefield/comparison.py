"""`compare`: the scores of several labels, with confidence intervals over seeds."""

from typing import Any

import polars as pl

from agents.core.measure_buffer import ADVICE_COUNTS
from broker.errors import BadInput, format_suggestion
from memefield.analysis.condition_measures import LaneScores
from memefield.analysis.conditions import PlayedCondition, load_stored_results
from memefield.analysis.pooling import describe_conflicts
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import NON_NEGATIVE, UNBOUNDED, Bounds, BySeed
from memefield.api import LANE_SCORES, Results

_LANE_MEASURES = (*LANE_SCORES, "missed_moves")


def compare(
    *results: Results,
    against: str | None = None,
    measure: str | None = None,
    seat: str | None = None,
) -> pl.DataFrame:
    """Return each label's mean and 95% interval; with `against`, also its paired gain over that
    label.

    `measure` is a lane score, a counter that a seat reported, or a logged measure. By default it is
    `success_rate`, or `mean_return` in a world that defines no success. If a label had a deadline,
    the column `missed_moves` gives the mean over seeds of the moves that the default move replaced.
    """
    if not results or not all(isinstance(result, Results) for result in results):
        actual = ", ".join(type(result).__name__ for result in results) or "no arguments"
        raise BadInput(f"compare expects the Results of at least one run or study, got {actual}")
    lanes = _group_lanes_by_label(results)
    _check_shared_labels(results)
    if against is not None and against not in lanes:
        raise BadInput(f"against = {against!r} should be one of {', '.join(lanes)}")
    seats = dict.fromkeys(name for scores in lanes.values() for name in scores.get_seat_fields())
    if seat is not None and seat not in seats:
        raise BadInput(f"seat = {seat!r} should be one of {', '.join(seats)}")
    measure_names = {
        label: scores.get_primary_field() if measure is None else measure
        for label, scores in lanes.items()
    }
    if measure is None or measure in _LANE_MEASURES:
        values = {
            label: _get_lane_scores(scores, measure_names[label], seat)
            for label, scores in lanes.items()
        }
    else:
        values = _read_measure(results, lanes, measure, seat)
    if (measure or seat) and not any(values.values()):
        subject = f"{seat} has no" if seat else "no label has"
        hint = _suggest_remedy(results, lanes, str(measure), seat)
        raise BadInput(f"{subject} {measure or 'score'} in these results{hint}")
    has_measure_column = measure is None and {*measure_names.values()} != {"success_rate"}
    is_paced = any(label_lanes.get_field_values("missed_moves") for label_lanes in lanes.values())
    rows = []
    for label, by_seed in values.items():
        row = {"label": label} | ({"measure": measure_names[label]} if has_measure_column else {})
        rows.append({**row, "seeds": len(by_seed), **by_seed.estimate()._asdict()})
        if against is not None:
            has_same_unit = _get_unit(lanes[label], measure_names[label]) == _get_unit(
                lanes[against], measure_names[against]
            )
            gain = (by_seed - values[against] if has_same_unit else BySeed()).estimate()
            rows[-1] |= {"gain": gain.mean, "gain_low": gain.low, "gain_high": gain.high}
        if is_paced:
            rows[-1]["missed_moves"] = (
                lanes[label].get_field_values("missed_moves", seat).estimate().mean
            )
    return pl.DataFrame(rows).fill_nan(None)


def _suggest_remedy(
    results: tuple[Results, ...], lanes: dict[str, LaneScores], measure: str, seat: str | None
) -> str:
    """Return the end of the error message for a `measure` that has no value."""
    if all(result.summary["format"] == 1 for result in results):
        return "; release 0.1.0 stored only the team's success, but a report shows each seat's"
    seats = dict.fromkeys(
        name
        for scores in lanes.values()
        for name in scores.get_seat_fields()
        if scores.get_field_values(measure, name)
    )
    if seats:
        return f"{'' if seat else ' for all its students'}; give seat= one of {', '.join(seats)}"
    return "; set evaluation.every" if measure.startswith("evaluation_") else ""


def _check_shared_labels(results: tuple[Results, ...]) -> None:
    """Raise BadInput if two `results` have one label with different settings, code or inputs."""
    labels = [{lane["label"] for lane in result.summary["lanes"]} for result in results]
    if sum(map(len, labels)) == len(set().union(*labels)):
        return
    conditions: dict[str, list[PlayedCondition]] = {}
    for result in results:
        for label, condition in load_stored_results(result.path).conditions.items():
            for earlier in conditions.setdefault(label, []):
                if conflict := next(describe_conflicts(earlier, condition), None):
                    raise BadInput(
                        f"two runs share the label {label!r}, but {conflict}; "
                        'run one with settings={"label": "mine"}'
                    )
            conditions[label].append(condition)


def _group_lanes_by_label(results: tuple[Results, ...]) -> dict[str, LaneScores]:
    by_label: dict[str, dict[int, Any]] = {}
    for lane in (lane for result in results for lane in result.summary["lanes"]):
        lanes_by_seed = by_label.setdefault(lane["label"], {})
        if lane["seed"] in lanes_by_seed:
            raise BadInput(
                f"two runs share the label {lane['label']!r} and a seed; "
                'run one with settings={"label": "mine"}'
            )
        lanes_by_seed[lane["seed"]] = lane
    return {
        label: LaneScores([*lanes_by_seed.values()]) for label, lanes_by_seed in by_label.items()
    }


def _get_unit(lanes: LaneScores, name: str) -> str:
    """Return what `name` measures. An evaluation is a success rate or a return, by world."""
    return lanes.get_primary_field() if name in ("evaluation_area", "evaluation_final") else name


def _get_lane_scores(lanes: LaneScores, name: str, seat: str | None) -> BySeed:
    bounds: Bounds = NON_NEGATIVE if name in ("advice_used", "missed_moves") else UNBOUNDED
    is_rate = _get_unit(lanes, name).endswith("success_rate")
    return lanes.get_field_values(name, seat).with_bounds(*((0, 1) if is_rate else bounds))


def _read_measure(
    results: tuple[Results, ...], lanes: dict[str, LaneScores], name: str, seat: str | None
) -> dict[str, BySeed]:
    """Return by label a logged measure, an advice count, or a counter that a seat reported."""
    known_names = {*_LANE_MEASURES, *ADVICE_COUNTS}
    values_by_label: dict[str, dict[int, float]] = {label: {} for label in lanes}
    for measurements in (ResultSet(result.path) for result in results):
        for label in measurements.conditions.keys() & lanes.keys():
            measures = measurements.get_measures(label)
            known_names.update(measures.logged_names, *lanes[label].get_seat_fields().values())
            if name in measures.logged_names:
                by_seed = measures.compute_logged_mean(name, seat)
            elif name in ADVICE_COUNTS:
                by_seed = measures.sum_advice_counts(name, seat)
            else:
                by_seed = measurements.get_reported_values(label, name, seat)
            values_by_label[label] |= by_seed.values
    if name not in known_names:
        hint = format_suggestion(str(name), known_names)
        raise BadInput(
            f"measure = {name!r} should be one of {', '.join(sorted(known_names))}{hint}"
        )
    bounds = NON_NEGATIVE if name in ADVICE_COUNTS else UNBOUNDED
    return {
        label: BySeed(values.items(), bounds=bounds) for label, values in values_by_label.items()
    }
