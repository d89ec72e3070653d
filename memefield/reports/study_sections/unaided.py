"""The gain from advice that remains in evaluations, where nobody advises.

Both papers score play with advice on, which does not show whether the student itself learns.
"""

from collections.abc import Sequence
from typing import NamedTuple

from memefield.analysis.metrics import FIRST_FIFTH, WHOLE_STAGE, Span
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed
from memefield.reports.claims import Check, Claim, check_lead
from memefield.reports.model import Row, Section, Table

_SPANS = (FIRST_FIFTH, Span(80, 100, "last fifth"), WHOLE_STAGE)


class Comparison(NamedTuple):
    """A condition with advice and its baseline without, for one `seat` or the team."""

    advised_label: str
    baseline_label: str
    seat: str | None = None

    def __str__(self) -> str:
        return (
            f"{self.advised_label} vs {self.baseline_label}{f', {self.seat}' if self.seat else ''}"
        )


def build_unaided_section(results: ResultSet, comparisons: Sequence[Comparison]) -> Section:
    def compute_evaluation_gain(comparison: Comparison, span: Span) -> BySeed:
        advised_scores, baseline_scores = (
            results.compute_evaluation_scores(label, span, comparison.seat)
            for label in comparison[:2]
        )
        return advised_scores - baseline_scores

    comparisons = [
        comparison for comparison in comparisons if compute_evaluation_gain(comparison, WHOLE_STAGE)
    ]
    unit = results.metric.gain_unit
    if not comparisons:
        return Section("", "", [])
    rows: list[Row] = [
        {
            "gain": str(comparison),
            "over": str(span),
            f"in play, {unit}": check_lead(
                results, comparison.advised_label, comparison.baseline_label, span, comparison.seat
            ).estimate(),
            f"unaided, {unit}": compute_evaluation_gain(comparison, span).estimate(),
            f"unaided score, {results.metric.unit}": results.compute_evaluation_scores(
                comparison.advised_label, span, comparison.seat
            ).estimate(),
        }
        for comparison in comparisons
        for span in _SPANS
    ]
    claims = [
        Claim(
            "our question",
            f"A gain remains when the teacher is silent: {comparison}",
            [
                Check(
                    "in all evaluations",
                    compute_evaluation_gain(comparison, WHOLE_STAGE),
                    unit=unit,
                )
            ],
            "unaided",
        )
        for comparison in comparisons
    ]
    text = (
        "In play, a student may only be passing its teacher's moves on. The unaided gain is in "
        "evaluations, where both sides play greedily and nobody advises."
    )
    table = Table("unaided", "What remains of each gain when the teacher is silent.", rows)
    return Section("Does the student itself learn?", text, [table], claims)
