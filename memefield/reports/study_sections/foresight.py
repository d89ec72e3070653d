"""Tests at which lookahead depths a model of the predators beats having none."""

from memefield.analysis.result_set import ResultSet
from memefield.reports.claims import Claim, check_lead, check_level
from memefield.reports.glossary import MINEFIELD_METHODS
from memefield.reports.model import Row, Section, StudyContent, Table

_TERMS = {
    "learned": "a FALCON of vigilance 0.9, trained on demonstrations; the number is moves ahead",
    "coarse": "the same with a vigilance of 0.1, which often guesses wrong",
    "true": "the predators' own network",
}


def build_content(results: ResultSet) -> StudyContent:
    rows: list[Row] = [
        {
            "condition": label,
            "success, %": results.compute_scores(label).estimate(),
            **{
                f"{cause}, %": (results.compute_ratio(label, cause, "games") * 100)
                .with_bounds(0, 100)
                .estimate()
                for cause in ("capture", "mine")
            },
        }
        for label in results.conditions
    ]
    margin_checks = [
        check_lead(results, "learned 4", f"cautious {depth}")._replace(low=2) for depth in (1, 2)
    ]
    checks = {
        ("our target", "etl-x-ahead succeeds in 92% of missions"): [
            check_level(results, "learned 4", 92)
        ],
        ("our target", "It is 2 points above the same learner with no model"): margin_checks,
        ("our control", "One move ahead, the learned model beats having none"): [
            check_lead(results, "learned 1", "cautious 1")
        ],
        ("our control", "Two moves ahead, the learned model beats having none"): [
            check_lead(results, "learned 2", "cautious 2")
        ],
    }
    claims = [
        Claim(*source_and_text, claim_checks, "headline")
        for source_and_text, claim_checks in checks.items()
    ]
    headline = Table(
        "headline", f"How missions ended: {results.describe_span(results.conditions)}.", rows
    )
    return StudyContent(headline, [Section("", "", [], claims)], MINEFIELD_METHODS | _TERMS)
