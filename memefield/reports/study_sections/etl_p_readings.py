"""Tests the claims of Hou et al. (2021) under alternative readings of their paper."""

from collections import defaultdict
from collections.abc import Mapping

from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed
from memefield.reports.claims import Check, Claim, Verdict, apply_deviations
from memefield.reports.model import Row, Section, StudyContent, Table
from memefield.reports.settings_diff import find_deviations
from memefield.reports.study_sections import etl_p_paper

_DEFAULT_READING = "ours"
_READINGS = {
    "constant variation": "one advised move in ten stays random, where ours fades with epsilon",
    "slow fitness": "fitness has a rate of 0.0005, and not 0.01",
    "finished fall silent": "a navigator whose mission is over teaches no more",
    "predictions add": "a teacher's predictions discard further moves, and replace none",
    "by value": "a candidate learns each action's reward, and answers with the highest",
    "one pass": "the MLP sees each demonstration once, and not 30 times",
    "few shown": "there are 300 demonstrations, and not 3,000",
    "literal": "constant variation, predictions add, by value and one pass, together",
    "adopt": "Advice Exchange learns the value of the advice, and then chooses for itself",
    "bonus": "Advice Exchange adds 0.1 to its own value of the advice, and then chooses",
    "one tuple": "Parallel Transfer sends one step of each mission, and not three",
    "all tuples": "Parallel Transfer sends every step of a mission whose value changed",
}
_UNANIMOUS_SUMMARIES: dict[Verdict, str] = {
    "holds": "under every reading",
    "does not hold": "under none",
    "undecided": "undecided under every reading",
    "not tested": "not tested under any reading",
}
# If only one component of a combined reading affects a condition, use that component's results.
_READING_COMPONENTS = {"literal": ("literal", "by value", "constant variation")}


def build_content(results: ResultSet) -> StudyContent:
    paper_content, deviations = etl_p_paper.build_content(results), find_deviations(results)
    claims_by_reading: defaultdict[tuple[str, str], dict[str, Claim]] = defaultdict(dict)
    for reading in (_DEFAULT_READING, *_READINGS):
        for claim in _build_claims(results, reading):
            if reading == _DEFAULT_READING or (claim.source, claim.text) in claims_by_reading:
                claims_by_reading[claim.source, claim.text][reading] = apply_deviations(
                    claim, results, deviations
                )
    headline: list[Row] = []
    sections = []
    for number, ((source, text), claims) in enumerate(claims_by_reading.items(), 1):
        verdicts = {reading: claim.as_played for reading, claim in claims.items()}
        summary = summarize_verdicts(verdicts)
        if any(claim.deviation for claim in claims.values()):
            summary = f"as played, {summary}"
        headline.append({"source": source, "claim": text, "it holds": summary})
        checks = [check for claim in claims.values() for check in claim.checks]
        rows: list[Row] = [
            {
                "reading": reading,
                "verdict": claim.as_played,
                "check": check.description.removeprefix(f"{reading}: "),
                "value": check.estimate(),
                "unit": check.unit,
                "needs": check.describe_range(),
            }
            for reading, claim in claims.items()
            for check in claim.checks
        ]
        table = Table(
            f"claim-{number}", "Each reading that could change it.", rows, is_collapsed=True
        )
        overall_claim = Claim(source, f"{text}, under every reading", checks, table.name)
        sections.append(Section(text, f"It holds: {summary}.", [table], [overall_claim]))
    caption = "What each claim rests on. Its verdict is on whether it holds under every reading."
    table = Table("headline", caption, headline)
    return StudyContent(
        table, sections, {**paper_content.terms, **_READINGS}, list(results.conditions)
    )


def summarize_verdicts(verdicts: dict[str, Verdict]) -> str:
    """Return a phrase that says under which readings a claim holds. `verdicts` is by reading."""

    def join_readings(verdict: Verdict) -> str:
        return ", ".join(
            reading for reading, reading_verdict in verdicts.items() if reading_verdict == verdict
        )

    if len(set(verdicts.values())) == 1:
        return _UNANIMOUS_SUMMARIES[next(iter(verdicts.values()))]
    if join_readings("not tested"):  # an untested reading could hold too
        parts = [
            f"under {join_readings('holds')}" if join_readings("holds") else "under none so far"
        ]
    else:
        parts = [f"only under {join_readings('holds')}" if join_readings("holds") else "under none"]
    open_verdicts: list[Verdict] = ["undecided", "not tested"]
    parts += [
        f"{verdict} under {join_readings(verdict)}"
        for verdict in open_verdicts
        if join_readings(verdict)
    ]
    return "; ".join(parts)


def _build_claims(results: ResultSet, reading: str) -> list[Claim]:
    """Return the claims that `reading` affects, and that the study measured or has yet to play."""
    planned = results.record["conditions"]
    substitutes = {
        label.removesuffix(f", {component}"): label
        for component in reversed(_READING_COMPONENTS.get(reading, (reading,)))
        for label in planned
        if label.endswith(f", {component}")
    }
    claims = []
    for section in etl_p_paper.build_content(results.substitute_labels(substitutes)).sections:
        for claim in section.claims:
            checks = [_relabel_check(check, reading, substitutes) for check in claim.checks]
            used_labels = {label for check in checks for label in check.values.labels}
            is_affected = reading == _DEFAULT_READING or not used_labels.isdisjoint(
                substitutes.values()
            )
            is_pending = not used_labels <= results.conditions.keys()
            is_measured = all(check.values for check in checks)
            if is_affected and used_labels <= planned.keys() and (is_measured or is_pending):
                claims.append(claim._replace(checks=checks))
    return claims


def _relabel_check(check: Check, reading: str, substitutes: Mapping[str, str]) -> Check:
    """Return `check` under the name of `reading`, with the labels that its values came from."""
    labels = [substitutes.get(label, label) for label in check.values.labels]
    values = BySeed(check.values.values.items(), labels)
    return check._replace(description=f"{reading}: {check.description}", values=values)
