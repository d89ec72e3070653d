"""Reproduces Figures 7 and 8 of Torres and Lozano (2020): the transfer rate into the last task."""

from collections.abc import Callable
from itertools import pairwise

from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed, average_by_seed
from memefield.reports.charts.lines import LineChart, Panel, build_curve
from memefield.reports.claims import Claim, check_gain, check_lead
from memefield.reports.glossary import CURRICULUM_METHODS
from memefield.reports.model import Row, Section, StudyContent, Table, format_interval_suffix
from memefield.reports.study_sections.curriculum_paper import CURRICULA, TRAINERS

RATES = [tenths / 10 for tenths in range(10)]


def build_content(results: ResultSet) -> StudyContent:
    def compute_reward_per_step(label: str) -> BySeed:
        won, ended = (
            results.compute_ratio(label, count, "steps") for count in ("success", "games")
        )
        return won - (ended - won)

    rates = [
        rate
        for rate in RATES
        if _get_label(CURRICULA[0], TRAINERS[0], rate) in results.record["conditions"]
    ]
    unit = results.metric.unit
    headline: list[Row] = [
        {"experiment": name, "trainer": trainer}
        | {
            f"at {rate:g}, {unit}": results.compute_scores(
                _get_label(name, trainer, rate)
            ).estimate()
            for rate in rates
        }
        for trainer in TRAINERS
        for name in CURRICULA
    ]
    window = results.describe_span(
        _get_label(name, trainer, rate)
        for name in CURRICULA
        for trainer in TRAINERS
        for rate in rates
    )
    items: list[LineChart | Table] = [
        LineChart(
            "figure-7",
            f"Figure 7. Success in the last stage: {window}.",
            _build_panels(results.compute_scores, results.metric.heading),
            mark_all_points=True,
        ),
        LineChart(
            "figure-8",
            "Figure 8. Mean reinforcement, read as reward per step.",
            _build_panels(compute_reward_per_step, "reward per step"),
            mark_all_points=True,
        ),
        LineChart(
            "advice-bytes",
            "What the questions and answers of the last stage cost.",
            [
                panel._replace(reference_lines={})
                for panel in _build_panels(
                    lambda label: results.sum_advice_bytes(label, 1e6), "talk, MB"
                )
            ],
            mark_all_points=True,
        ),
    ]
    claims = [claim for trainer in TRAINERS for claim in _build_claims(results, trainer)]
    text = "At a rate of 0 no mentor is asked, so every curve starts from E8."
    caption = f"Success at each transfer rate{format_interval_suffix(headline)}: {window}."
    section = Section("The transfer rate", text, items, claims)
    return StudyContent(Table("headline", caption, headline), [section], CURRICULUM_METHODS)


def _get_label(name: str, trainer: str, rate: float) -> str:
    return f"{name} {trainer} {rate}" if rate else f"e8 {trainer}"


def _build_panels(compute_values: Callable[[str], BySeed], y_label: str) -> list[Panel]:
    return [
        Panel(
            trainer,
            {
                name: build_curve(
                    {
                        rate: compute_values(_get_label(name, trainer, rate)).estimate()
                        for rate in RATES
                    }
                )
                for name in CURRICULA
            },
            "transfer rate",
            y_label,
            reference_lines={
                name: compute_values(f"{name} {trainer}").estimate().mean
                for name in ("e8", "e8-long")
            },
        )
        for trainer in TRAINERS
    ]


def _build_claims(results: ResultSet, trainer: str) -> list[Claim]:
    def get_labels(rate: float) -> list[str]:
        return [_get_label(name, trainer, rate) for name in CURRICULA]

    differences = [
        check_lead(results, *pair).values
        for pair in zip(get_labels(0.1), get_labels(0.9), strict=True)
    ]
    decline_check = check_gain(results, "the mean at 0.1 vs at 0.9", average_by_seed(differences))
    checks = {
        "Every curriculum gains from a rate of 0.1": [
            check_lead(results, label, f"e8 {trainer}") for label in get_labels(0.1)
        ],
        "Success falls at high rates": [decline_check],
        "At 0.9, curricula rank in the order of Table 1": [
            check_lead(results, later, earlier) for earlier, later in pairwise(get_labels(0.9))
        ],
        "Even at 0.9, the full curriculum beats as many batches from scratch": [
            check_lead(results, get_labels(0.9)[-1], f"e8-long {trainer}")
        ],
    }
    return [
        Claim(f"Figures 7 and 8, {trainer}", text, claim_checks, "figure-7")
        for text, claim_checks in checks.items()
    ]
