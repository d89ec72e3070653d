"""The gain of each advising method over learning alone, against pieces of advice and bytes."""

from collections import defaultdict
from typing import NamedTuple

from memefield.analysis.metrics import SUCCESS
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed
from memefield.reports.charts.lines import LineChart, Panel, build_curve, build_line_charts
from memefield.reports.claims import Check, Claim
from memefield.reports.model import Row, Section, StudyContent, Table

_HEADLINE_BUDGET = 1000
_OUR_METHOD, _CEILING_METHOD = "lessons", "everything"
_GAIN_HEADING = "gain in evaluation area, points"
_PIECES_HEADING = "pieces taken"
_KILOBYTES_HEADING = "talk, kB a student"
_TERMS = {
    "gain|gains": "points of evaluation area over the same learners without advice",
    "piece|pieces": "one answered question, or one value or step that was sent unasked",
    "budget|budgets": "the pieces that one agent may take, and give, in a whole run",
    "ceiling": "the gain when every step goes to every partner",
    "lessons": "our own method: tell partners good and bad news, once and unasked",
}


class _MethodResult(NamedTuple):
    """The result of one method at one budget in one world."""

    label: str
    method: str
    budget: int
    has_teacher: bool
    gain: BySeed
    piece_count: float
    kilobytes: float

    @property
    def is_ceiling(self) -> bool:
        return self.method == _CEILING_METHOD and self.budget < 0


def build_content(results: ResultSet) -> StudyContent:
    results_by_world: defaultdict[str, list[_MethodResult]] = defaultdict(list)
    for label in results.conditions:
        world, method, *_ = *label.split(), "none", "none"
        if method not in ("none", "teacher") and results.get_metric(label) == SUCCESS:
            results_by_world[world].append(_build_method_result(results, label, world, method))
    sections = [
        _build_world_section(results, world, entries) for world, entries in results_by_world.items()
    ]
    return StudyContent(
        _build_headline_table(results_by_world),
        sections,
        _TERMS,
        excluded_labels=list(results.conditions),
    )


def _get_evaluation_area(results: ResultSet, label: str) -> BySeed:
    return results.get_measures(label).get_evaluation_score("evaluation_area")


def _build_method_result(results: ResultSet, label: str, world: str, method: str) -> _MethodResult:
    condition = results.conditions[label]
    return _MethodResult(
        label,
        method,
        condition.settings["transfer.budget"],
        bool(condition.minds_from),
        _get_evaluation_area(results, label) - _get_evaluation_area(results, f"{world} none"),
        results.get_reported_values(label, "advice_used").estimate().mean,
        results.sum_talk_bytes(label, 1000 * len(results.get_seats(label))).estimate().mean,
    )


def _build_headline_table(results_by_world: dict[str, list[_MethodResult]]) -> Table:
    rows: dict[tuple[bool, str], Row] = {}
    for world, entries in results_by_world.items():
        for entry in entries:
            if entry.budget == _HEADLINE_BUDGET or entry.is_ceiling:
                source = "a trained teacher" if entry.has_teacher else "peers"
                empty_row: Row = {
                    "method": entry.method,
                    "from": source,
                    **dict.fromkeys(results_by_world),
                }
                rows.setdefault((entry.has_teacher, entry.method), empty_row)[world] = (
                    entry.gain.estimate()
                )
    caption = f"Gains at a budget of {_HEADLINE_BUDGET:,}."
    if any(entry.is_ceiling for entries in results_by_world.values() for entry in entries):
        caption += f" The ceiling, {_CEILING_METHOD}, has no budget."
    return Table("headline", caption, [rows[key] for key in sorted(rows, key=lambda key: key[0])])


def _build_world_section(results: ResultSet, world: str, entries: list[_MethodResult]) -> Section:
    panels = []
    for title, has_teacher in {"Among peers": False, "From a trained teacher": True}.items():
        same_source = [entry for entry in entries if entry.has_teacher == has_teacher]
        budgeted = [entry for entry in same_source if not entry.is_ceiling]
        ceilings = [entry.gain.estimate().mean for entry in same_source if entry.is_ceiling]
        levels = dict(zip(("alone", "ceiling"), (0.0, *ceilings), strict=False))
        for x_label, cost_field in (
            {_PIECES_HEADING: "piece_count", _KILOBYTES_HEADING: "kilobytes"}.items()
            if budgeted
            else ()
        ):
            points: defaultdict[str, dict] = defaultdict(dict)
            for entry in budgeted:
                points[entry.method][getattr(entry, cost_field)] = entry.gain.estimate()
            curves = {method: build_curve(estimates) for method, estimates in points.items()}
            panels.append(
                Panel(title, curves, x_label, _GAIN_HEADING, reference_lines=levels, is_sweep=True)
            )
    rows: list[Row] = [
        {
            "method": entry.method,
            "budget": entry.budget if entry.budget >= 0 else None,
            "evaluation area, %": _get_evaluation_area(results, entry.label).estimate(),
            _GAIN_HEADING: entry.gain.estimate(),
            _PIECES_HEADING: entry.piece_count,
            _KILOBYTES_HEADING: entry.kilobytes,
            "does harm": "yes" if Check("", entry.gain * -1).verdict == "holds" else "",
        }
        for entry in entries
    ]
    figure = f"frontier-{world}"
    items: list[LineChart | Table] = [
        *build_line_charts(
            figure, "Each method as its budget rises.", panels, mark_all_points=True
        ),
        Table(f"methods-{world}", "Every method and budget.", rows, is_collapsed=True),
    ]
    text = (
        "Bytes are those of questions, answered or not, and of all else that students and their "
        "teacher send each other."
    )
    if baseline_area := _get_evaluation_area(results, f"{world} none"):
        text = (
            f"Learning alone has an evaluation area of {baseline_area.estimate().mean:.1f}%. {text}"
        )
    return Section(
        world.capitalize(), text, items, _build_target_claims(results, world, entries, figure)
    )


def _build_target_claims(
    results: ResultSet, world: str, entries: list[_MethodResult], figure: str
) -> list[Claim]:
    """Return the claims that `_OUR_METHOD` meets its targets against the best published method."""
    peer_results = [entry for entry in entries if not entry.has_teacher and entry.gain]
    published = [
        entry
        for entry in peer_results
        if entry.budget == _HEADLINE_BUDGET and entry.method != _OUR_METHOD
    ]
    our_results = sorted(
        (entry for entry in peer_results if entry.method == _OUR_METHOD),
        key=lambda entry: entry.budget,
    )
    ceilings = [entry.gain * 0.9 for entry in peer_results if entry.is_ceiling]
    if not (published and our_results and ceilings):
        return []
    best_published = max(published, key=lambda entry: entry.gain.estimate().mean)
    doubled_gain = min(best_published.gain * 2, *ceilings, key=lambda gain: gain.estimate().mean)
    baseline = best_published.method
    targets = {
        f"gains as much as {baseline} with a tenth of its bytes": (0.1, best_published.gain),
        f"gains twice as much as {baseline}, or 90% of the ceiling, with its bytes": (
            1,
            doubled_gain,
        ),
    }
    # Which method is best, and which budget fits, depends on every planned condition among peers.
    planned = results.record["conditions"].items()
    labels = [
        label
        for label, record in planned
        if label.startswith(f"{world} ") and not record["minds_from"]
    ]
    labels = [label for label in labels if label != f"{world} teacher"]
    claims = []
    for description, (share, target) in targets.items():
        within_budget = [
            entry for entry in our_results if entry.kilobytes <= share * best_published.kilobytes
        ]
        label, gain = (
            (within_budget[-1].label, within_budget[-1].gain)
            if within_budget
            else ("no advice", target * 0)
        )
        difference = BySeed((gain - target).values.items(), labels)
        checks = [Check(f"{label} vs the target", difference, unit="points")]
        claims.append(
            Claim("our target", f"In {world}, {_OUR_METHOD} {description}", checks, figure)
        )
    return claims
