"""Detects networks whose stage ended before their first update, known only after the run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from broker.process.event_logging import log
from world.config.plan import Plan


class _Threshold(NamedTuple):
    learner_name: str
    report_key: str  # in the summary of a seat that has this learner, and not a custom agent
    setting: str
    step_count: int  # of the longest stage without an update
    description: str


def _get_threshold(scenario: Any) -> Any:
    """Return the _Threshold of a seat's `scenario`, or None if its learner has none."""
    if scenario.learner_spec.trains_in_batches:  # once a full batch has its next action
        count = scenario.samples
        return _Threshold("MLP", "parameters", "samples", count, f"samples = {count:,}")
    if scenario.learner.kind == "dqn":
        count = scenario.dqn.count_untrained_steps()
        return _Threshold("deep Q-network", "updates", "dqn.learning_starts", count, f"{count:,}")
    return None


def mark_untrained_seats(
    plan: Plan, episodes: pl.LazyFrame, lane_summaries: Sequence[Mapping[str, Any]]
) -> None:
    """Add `untrained_stages`, a count, to each such seat's summary, and log a warning per label."""
    first_scenario = plan.lanes[0].scenario
    if not hasattr(first_scenario, "learner") or "batches" in first_scenario.stages()[0]:
        return
    seats = [seat for seat in plan.seats if _get_threshold(first_scenario.resolve_for_seat(seat))]
    if not seats:
        return
    step_counts = episodes.group_by("lane", "seat", "stage").agg(pl.sum("steps"))
    warned_labels = set()
    for lane, seat, stage, step_count in (
        step_counts.collect(engine="streaming").sort(pl.all()).rows()
    ):
        scenario, seed = plan.lanes[lane].scenario.resolve_for_seat(seat), plan.lanes[lane].seed
        summary = lane_summaries[lane]["seats"][seat]
        threshold = _get_threshold(scenario)
        is_training = threshold and threshold.report_key in summary
        if not is_training or scenario.minds.use == "evaluate" or step_count > threshold.step_count:
            continue
        summary["untrained_stages"] = summary.get("untrained_stages", 0) + 1
        if scenario.label not in warned_labels:
            warned_labels.add(scenario.label)
            log.warning(
                f"the {threshold.learner_name} was never trained",
                reason=f"in {scenario.label}, seed {seed}, {seat} played {step_count:,} steps of "
                f"stage {stage}; expected more than {threshold.description}. Lower "
                f"{threshold.setting} or play more episodes. summary.json marks each such seat "
                "with untrained_stages",
            )
