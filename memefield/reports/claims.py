"""Claims, their statistical checks, and the rule that derives a verdict from them."""

from collections import Counter
from collections.abc import Iterable
from math import inf
from typing import Literal, NamedTuple, get_args

from memefield.analysis.metrics import LAST_TENTH, Span
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed, Estimate
from memefield.reports.settings_diff import Deviations

type Verdict = Literal["holds", "does not hold", "undecided", "not tested"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict.__value__)

MIN_SEED_COUNT = 5
VERDICT_RULE = (
    "A check is a number for every seed, paired by seed where two conditions are compared, and a "
    "range that the claim needs. It holds if the 95% interval of the mean lies inside that range, "
    f"and does not hold if it lies outside. Otherwise, or with fewer than {MIN_SEED_COUNT} seeds, "
    "it is undecided. A check on every seed uses the least and greatest value instead, and one "
    "miss fails it. A claim holds if all its checks do, and does not hold if any fails. It is not "
    "tested if a condition that it needs is missing, or was played with other settings. Intervals "
    "are not widened for the number of claims."
)


class Check(NamedTuple):
    """A test that the mean of `values` lies between `low` and `high`.

    With `every_seed`, each seed's value must be at least `low` instead.
    """

    description: str
    values: BySeed
    low: float = 0.0
    high: float = inf
    every_seed: bool = False
    unit: str = ""
    untested_reason: str = ""  # non-empty if `values` cannot test the claim

    def estimate(self) -> Estimate:
        """Return the mean with its interval, or with its minimum and maximum if `every_seed`."""
        estimate, values = self.values.estimate(), self.values.values.values()
        if self.every_seed and values:
            return estimate._replace(low=min(values), high=max(values))
        return estimate

    def describe_range(self) -> str:
        """Return the required range as text."""
        if self.every_seed:
            return f"at least {self.low:g} on every seed"
        return f"above {self.low:g}" if self.high == inf else f"from {self.low:g} to {self.high:g}"

    @property
    def verdict(self) -> Verdict:
        if self.untested_reason or not self.values:
            return "not tested"
        _, low, high = self.estimate()
        if self.every_seed and low < self.low:
            return "does not hold"
        if len(self.values) < MIN_SEED_COUNT:
            return "undecided"
        if self.every_seed or (self.low < low and high < self.high):
            return "holds"
        return "does not hold" if high <= self.low or low >= self.high else "undecided"


class Claim(NamedTuple):
    """A statement from `source`, such as a paper's table, with the checks that test it."""

    source: str
    text: str
    checks: list[Check]
    figure: str = ""  # the name of the chart or table that shows it
    deviation: str = ""  # how its conditions' settings differ from the built-in study's

    @property
    def as_played(self) -> Verdict:
        """The verdict under the settings that were run: the weakest verdict of `checks`.

        Unlike `verdict`, it does not become "not tested" if there is a `deviation`.
        """
        verdicts = {check.verdict for check in self.checks}
        weakest_first: list[Verdict] = ["does not hold", "not tested", "undecided", "holds"]
        return next(verdict for verdict in weakest_first if verdict in verdicts)

    @property
    def verdict(self) -> Verdict:
        return "not tested" if self.deviation else self.as_played

    @property
    def remark(self) -> str:
        """The reason why `verdict` is "not tested", or "" for any other verdict."""
        if self.as_played == "not tested":
            return next(
                check.untested_reason for check in self.checks if check.verdict == "not tested"
            )
        return (
            f"played with {self.deviation}; as played: {self.as_played}" if self.deviation else ""
        )


def count_verdicts(verdicts: Iterable[Verdict]) -> dict[Verdict, int]:
    """Return the count of each verdict that occurs, in the order of `VERDICTS`."""
    counts = Counter(verdicts)
    return {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}


def apply_deviations(claim: Claim, results: ResultSet, deviations: Deviations) -> Claim:
    """Return `claim` with its `deviation` and each check's `untested_reason` filled in."""

    def find_untested_reason(values: BySeed) -> str:
        for label in sorted(values.labels):
            if label not in results.conditions:
                return f"{label} was not played"
            if label in deviations.inactive_methods:
                return f"{label} ended before {deviations.inactive_methods[label]}"
        return "" if values else "it was not measured"

    checks = [
        check._replace(untested_reason=find_untested_reason(check.values)) for check in claim.checks
    ]
    labels = sorted({label for check in checks for label in check.values.labels})
    changes = (
        deviations.changes_by_label[label]
        for label in labels
        if label in deviations.changes_by_label
    )
    return claim._replace(checks=checks, deviation=next(changes, ""))


def check_lead(
    results: ResultSet, first: str, second: str, span: Span = LAST_TENTH, seat: str | None = None
) -> Check:
    """Return the check that condition `first` scores higher than `second` over `span`."""
    difference = results.compute_scores(first, span, seat) - results.compute_scores(
        second, span, seat
    )
    return check_gain(
        results, f"{first} vs {second}{f', {seat}' if seat else ''}", difference, span
    )


def check_gain(
    results: ResultSet, description: str, difference: BySeed, span: Span = LAST_TENTH
) -> Check:
    """Return the check that `difference`, between two scores over `span`, is above 0."""
    return Check(
        f"{description}, {results.describe_span(difference.labels, span)}",
        difference,
        unit=results.metric.gain_unit,
    )


def check_level(results: ResultSet, label: str, low: float, high: float = inf) -> Check:
    """Return the check that the last-tenth score of `label` lies between `low` and `high`."""
    description = f"{label}, {results.describe_span([label])}"
    return Check(description, results.compute_scores(label), low, high, unit=results.metric.unit)
