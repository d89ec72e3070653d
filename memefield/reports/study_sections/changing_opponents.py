"""Tests which opponent models follow predators that switch policy halfway."""

from agents.core.measure_buffer import PREDICTION_ACCURACY
from memefield.analysis.metrics import LAST_TENTH, Span
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed
from memefield.reports.claims import Check, Claim, check_lead
from memefield.reports.glossary import MINEFIELD_METHODS
from memefield.reports.model import Row, Section, StudyContent, Table

_SWITCHES = ("falcon to chase", "flank to chase", "chase to falcon")
# Of 4,000 missions: the 200 before the switch, and the second 200 after it.
_BEFORE, _AFTER = Span(45, 50, "before the switch"), Span(55, 60, "after the switch")
_MAX_LOSS_POINTS = 5
_TERMS = {
    "fixed": "one FALCON of vigilance 0.9, trained on the first policy's demonstrations",
    "confidence": "the paper's rule, over five FALCONs trained on the first policy",
    "informed": "the same, with an exact model of the later policy as a sixth candidate",
    "exploring": "informed, and one prediction in ten uses a random model for ever",
    "online": "a softmax regression that learns from the moves that a navigator sees",
    "chase": "a predator that heads for the nearest navigator",
    "flank": "a predator that aims 45 degrees to the right of it",
}


def _compute_accuracy(results: ResultSet, label: str, span: Span) -> BySeed:
    mean = results.get_measures(label).compute_span_mean(PREDICTION_ACCURACY, span)
    return (mean * 100).with_bounds(0, 100)


def _check_recovery(results: ResultSet, label: str) -> Check:
    change = _compute_accuracy(results, label, _AFTER) - _compute_accuracy(results, label, _BEFORE)
    spans = (results.describe_span([label], span) for span in (_AFTER, _BEFORE))
    description = f"{label}, accuracy in {' less that in '.join(spans)}"
    return Check(description, change, -_MAX_LOSS_POINTS, unit="points")


def build_content(results: ResultSet) -> StudyContent:
    rows: list[Row] = [
        {
            "condition": label,
            **{
                f"accuracy {span}, %": _compute_accuracy(results, label, span).estimate()
                for span in (_BEFORE, _AFTER)
            },
            f"success {_BEFORE}, %": results.compute_scores(label, _BEFORE).estimate(),
            f"success in the {LAST_TENTH}, %": results.compute_scores(label).estimate(),
        }
        for label in results.conditions
    ]
    recovery = f"is back within {_MAX_LOSS_POINTS} points of its earlier accuracy"
    checks = {
        ("our target", f"From {switch}, the online model {recovery}"): [
            _check_recovery(results, f"online, {switch}")
        ]
        for switch in _SWITCHES
    } | {
        ("Hou et al.", f"With models of the first policy alone, the confidence rule {recovery}"): [
            _check_recovery(results, f"confidence, {switch}") for switch in _SWITCHES
        ],
        ("Hou et al.", f"With a model of the later policy too, the confidence rule {recovery}"): [
            _check_recovery(results, f"informed, {switch}") for switch in _SWITCHES[:2]
        ],
        ("our control", f"If it also keeps exploring, the confidence rule {recovery}"): [
            _check_recovery(results, f"exploring, {switch}") for switch in _SWITCHES[:2]
        ],
        **{
            ("our control", f"The online model ends with more success than {other}"): [
                check_lead(results, f"online, {switch}", f"{other}, {switch}")
                for switch in _SWITCHES
            ]
            for other in ("confidence", "cautious")
        },
    }
    claims = [
        Claim(source, text, claim_checks, "headline")
        for (source, text), claim_checks in checks.items()
    ]
    before, after = (results.describe_span(results.conditions, span) for span in (_BEFORE, _AFTER))
    headline = Table("headline", f"Before is {before}, and after is {after}.", rows)
    return StudyContent(headline, [Section("", "", [], claims)], MINEFIELD_METHODS | _TERMS)
