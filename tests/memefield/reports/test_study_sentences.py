"""Every claim and sentence of the built-in studies' sections, on synthetic results."""

import re
from collections import defaultdict
from functools import cache
from operator import attrgetter
from statistics import fmean

import numpy as np
import pytest

from memefield.analysis.result_set import ResultSet
from memefield.reports.charts.chart import ChartImages
from memefield.reports.claims import apply_deviations
from memefield.reports.html_page import render_page
from memefield.reports.report import _STUDY_BUILDERS, compose_content, write_report
from memefield.reports.settings_diff import find_deviations
from memefield.reports.study_sections.curriculum_paper import PAPER
from memefield.studies.definition import load_study
from tests.memefield.reports.synthetic import Outcome, build_route, compute_progress, write_study

LAST, EARLY, WHOLE = (90, 100), (0, 20), (0, 100)  # spans, in per cent of the last stage
TRAINERS = ("rprop", "adam")
CURRICULA = ("e9", "e10", "e11", "e12", "e13", "e14", "e15")
FIVE_SEEDS = {"seeds": "0-4"}


@cache
def load_cached_study(name, **overrides):
    return load_study(name, overrides, load_environments=False)


def write_results(directory, name, outcomes, unplayed=(), overrides=FIVE_SEEDS):
    study = load_cached_study(name, **overrides)
    return ResultSet(write_study(directory, study, outcomes, unplayed).path)


def build_content_and_claims(results):
    """Return the study's content, and its claims keyed by text or by (text, trainer)."""
    study_content = _STUDY_BUILDERS[results.record["section"]](results)
    deviations = find_deviations(results)
    claims = {}
    for claim in (claim for section in study_content.sections for claim in section.claims):
        trainer = claim.source.rpartition(", ")[2]
        key = (claim.text, trainer) if trainer in TRAINERS else claim.text
        claims[key] = apply_deviations(claim, results, deviations)
    return study_content, claims


def get_items(study_content):
    items = (item for section in study_content.sections for item in section.items)
    return {item.name: item for item in (study_content.headline, *items)}


class Scores(dict):
    """By label, the final score of its team or of each seat. Evaluations give half of that."""

    def invert(self):
        """Return scores with every ranking reversed."""
        mirrored = {label: 100 - np.array(score) for label, score in self.items()}
        return Scores(
            {
                label: tuple(score.tolist()) if score.ndim else float(score)
                for label, score in mirrored.items()
            }
        )

    def compute_mean(self, label, span=LAST, seat=None):
        score = np.mean(self[label]) if seat is None else np.broadcast_to(self[label], 3)[seat]
        return score * compute_progress(np.arange(*span)).mean()

    def compute_gap(self, first, second, span=LAST, seat=None):
        return self.compute_mean(first, span, seat) - self.compute_mean(second, span, seat)

    def build_outcomes(self):
        return {
            label: Outcome(score, tuple(np.broadcast_to(score, 6) / 2))
            if np.ndim(score) == 0
            else Outcome(score, tuple(np.array(score) / 2))
            for label, score in self.items()
        }


def assert_claims(results, expected_values, verdict):
    """`expected_values` has the mean of each check, by claim."""
    _, claims = build_content_and_claims(results)
    assert claims.keys() == expected_values.keys()
    for key, claim in claims.items():
        actual = [check.estimate().mean for check in claim.checks]
        assert actual == pytest.approx(expected_values[key], abs=1e-3), key
    assert [key for key, claim in claims.items() if claim.verdict != verdict] == []


both_verdicts = pytest.mark.parametrize("verdict", ["holds", "does not hold"])

ETL_P = Scores(
    {"classic-conv": 70, "classic-ptl": 71, "classic-ae": 73, "classic-etl": 77}
    | {"conv": 42, "etl": 47, "cautious": 50, "mod-p": 57, "etl-p": 63}
    | {"etl constant": 45, "etl-p constant": 61}
    | {"etl staged": 44, "mod-p staged": 55, "etl-p staged": 60}
    | {"mod-p three": (46, 50, 57), "etl-p three": (64, 65, 69), "mod-all three": 62}
    | {"mod-p 99": 50, "etl-p 99": 55, "mod-all 99": 51}
    | {"mod-p ms-cd": 54, "etl-p ms-cd": 61, "mod-all ms-cd": 58, "mod-p ms-c": 56}
    | {"mod-p mixed": (60, 52, 43), "etl-p mixed": (62, 59, 51)}
)


def build_etl_p_outcomes(scores, reduced_cost=1, full_cost=4):
    """Return outcomes in which eTL-P and MS-CD cost `reduced_cost`, and Mod-All and MS-C
    `full_cost`.

    A cost is in seconds of training, and in millions of units of work.
    """
    outcomes = scores.build_outcomes()
    costs = {
        "etl-p three": reduced_cost,
        "mod-p ms-cd": reduced_cost,
        "mod-all three": full_cost,
        "mod-p ms-c": full_cost,
    }
    for label, cost in costs.items():
        counts = {"training_seconds": cost, "prediction_seconds": 2 * cost}
        counts |= {"prediction_work": cost * 1e6, "predictions_for_students": (0, 10, 0)}
        counts["predictions"] = (200, 200, 300 if reduced_cost < full_cost else 100)
        for suffix in ("", *(f", timing {repeat}" for repeat in range(1, 6))):
            outcomes[label + suffix] = outcomes[label]._replace(counts=counts)
    return outcomes


@both_verdicts
def test_etl_p_paper_claims(verdict, tmp_path):
    is_true = verdict == "holds"
    scores = ETL_P if is_true else Scores(ETL_P.invert() | {"mod-p ms-c": 55})
    reduced_cost, full_cost = (1, 4) if is_true else (4, 1)
    saving = 100 * (full_cost - reduced_cost) / full_cost
    ratios = [
        scores.compute_gap(label, "conv", (9, 10)) / (3 * cost)
        for label, cost in (("mod-p ms-cd", reduced_cost), ("mod-p ms-c", full_cost))
    ]
    expected = {
        "eTL and AE do better than learning alone, over all missions": [
            scores.compute_gap(label, "classic-conv", WHOLE)
            for label in ("classic-etl", "classic-ae")
        ],
        "eTL does better than AE, over all missions": [
            scores.compute_gap("classic-etl", "classic-ae", WHOLE)
        ],
        "eTL does better than PTL, over all missions": [
            scores.compute_gap("classic-etl", "classic-ptl", WHOLE)
        ],
        "eTL ends above all three others": [
            scores.compute_gap("classic-etl", f"classic-{other}") for other in ("conv", "ae", "ptl")
        ],
        "Predators lower success": [scores.compute_gap("classic-conv", "conv")],
        "Predicting with the true model beats learning alone": [
            scores.compute_gap("mod-p", "conv")
        ],
        "Transfer speeds learning": [
            scores.compute_gap("etl", "conv", EARLY),
            scores.compute_gap("etl-p", "mod-p", EARLY),
        ],
        "Transfer raises final success": [
            scores.compute_gap("etl", "conv"),
            scores.compute_gap("etl-p", "mod-p"),
        ],
        "eTL-P ends best": [
            scores.compute_gap("etl-p", other) for other in ("conv", "etl", "mod-p")
        ],
        "eTL-P ends best when methods are switched on part-way": [
            scores.compute_gap("etl-p staged", other)
            for other in ("conv", "etl staged", "mod-p staged")
        ],
        "eTL-P ends at about 63%": [scores["etl-p"]],
        "Transfer raises final success with a constant variation too": [
            scores.compute_gap("etl constant", "conv"),
            scores.compute_gap("etl-p constant", "mod-p"),
        ],
        "The true model beats keeping out of reach with no model": [
            scores.compute_gap("mod-p", "cautious")
        ],
        "The candidate of highest vigilance does best": [
            scores["mod-p three"][2] - scores["mod-p three"][other] for other in (0, 1)
        ],
        "Holding every candidate competes with the best one": [
            scores["mod-all three"] - scores["mod-p three"][2]
        ],
        "Transfer lifts the navigator with the weakest candidate (paper: 8.6 points)": [
            scores.compute_gap("etl-p three", "mod-p three", seat=0)
        ],
        "Transfer lifts even the navigator with the best candidate (paper: 1.1 points)": [
            scores.compute_gap("etl-p three", "mod-p three", seat=2)
        ],
        "eTL-P and Mod-All both beat Mod-P": [
            scores.compute_gap(f"{method} three", "mod-p three") for method in ("etl-p", "mod-all")
        ],
        "eTL-P beats Mod-All": [scores.compute_gap("etl-p three", "mod-all three")],
        "eTL-P trains for less time than Mod-All (paper: 66% less)": [saving],
        "eTL-P predicts for less time than Mod-All (paper: 55% less)": [saving],
        "eTL-P consults fewer weights than Mod-All": [saving],
        "The navigator of highest vigilance predicts most often": [100, 90]
        if is_true
        else [-100, -110],
        "With the Top-K, eTL-P beats Mod-P and Mod-All": [
            scores.compute_gap("etl-p ms-cd", f"{method} ms-cd") for method in ("mod-p", "mod-all")
        ],
        "Nine models compete with all 99": [
            scores.compute_gap(f"{method} ms-cd", f"{method} 99")
            for method in ("mod-p", "etl-p", "mod-all")
        ],
        "MS-C and MS-CD succeed about equally": [scores.compute_gap("mod-p ms-c", "mod-p ms-cd")],
        "MS-C costs more time than MS-CD": [3000 * (full_cost - reduced_cost)],
        "MS-CD has the higher efficiency ratio": [ratios[0] - ratios[1]],
        "MS-C consults more weights than MS-CD": [full_cost - reduced_cost],
        "A FALCON model beats an MLP and no model": [
            scores["mod-p mixed"][0] - scores["mod-p mixed"][other] for other in (1, 2)
        ],
        "Transfer lifts navigators with an MLP or no model (paper: 6.0 and 7.3 points)": [
            scores.compute_gap("etl-p mixed", "mod-p mixed", seat=seat) for seat in (1, 2)
        ],
    }
    unaided_comparisons = [
        (f"classic-{method}", "classic-conv", None) for method in ("etl", "ae", "ptl")
    ]
    unaided_comparisons += [("etl", "conv", None), ("etl-p", "mod-p", None)]
    unaided_comparisons += [("etl-p three", "mod-p three", 0), ("etl-p mixed", "mod-p mixed", 2)]
    for advised_label, baseline, seat in unaided_comparisons:
        name = f"{advised_label} vs {baseline}" + ("" if seat is None else f", navigator-{seat}")
        key = f"A gain remains when the teacher is silent: {name}"
        expected[key] = [scores.compute_gap(advised_label, baseline, seat=seat) / 2]
    outcomes = build_etl_p_outcomes(scores, reduced_cost, full_cost)
    assert_claims(write_results(tmp_path, "etl-p-paper", outcomes, overrides={}), expected, verdict)


@pytest.mark.parametrize(
    ("unplayed_repeats", "expected"),
    [
        (
            {},
            "Ours are for 500 missions, in a run that held one condition; the paper's are for "
            "5,000. Intervals are over 5 such runs.",
        ),
        ({"mod-all three": "45"}, "Intervals are over 3 or 5 such runs."),
        ({"mod-all three": "2345", "etl-p three": "2345"}, "One run has no interval."),
        ({"mod-all three": "12345", "etl-p three": "12345"}, "Not measured: a time is"),
    ],
)
def test_caption_of_times_counts_the_runs_that_were_timed(unplayed_repeats, expected, tmp_path):
    study = load_cached_study("etl-p-paper")
    unplayed = [
        f"{label}, timing {number}"
        for label, repeats in unplayed_repeats.items()
        for number in repeats
    ]
    unplayed += [label for label in study.conditions if "three" not in label]
    results = ResultSet(write_study(tmp_path, study, build_etl_p_outcomes(ETL_P), unplayed).path)
    assert expected in get_items(build_content_and_claims(results)[0])["table-3"].caption


READING_CASES = {
    # Of the claim "eTL does better than AE": the changed scores, and the unplayed labels.
    "under every reading": ({}, ()),
    "only under ours, constant variation, slow fitness, finished fall silent, literal, bonus": (
        {"classic-ae, adopt": 90},
        (),
    ),
    "under ours, constant variation, slow fitness, finished fall silent, literal, bonus; "
    "not tested under adopt": ({}, ("classic-ae, adopt",)),
}


@pytest.mark.parametrize("summary", READING_CASES)
def test_claim_holds_under_every_reading_only_if_every_reading_was_played(summary, tmp_path):
    changes, unplayed = READING_CASES[summary]
    labels = load_cached_study("etl-p-readings", **FIVE_SEEDS).conditions
    scores = Scores({label: ETL_P[label.partition(", ")[0]] for label in labels} | changes)
    unplayed = [*unplayed, *(label for label in labels if not label.startswith("classic"))]
    results = write_results(tmp_path, "etl-p-readings", scores.build_outcomes(), unplayed)
    study_content, claims = build_content_and_claims(results)
    text = "eTL does better than AE, over all missions"
    assert {section.title: section.text for section in study_content.sections}[
        text
    ] == f"It holds: {summary}."
    expected = "does not hold" if changes else "not tested" if "not tested" in summary else "holds"
    assert claims[f"{text}, under every reading"].verdict == expected
    by_claim = {row["claim"]: row["it holds"] for row in study_content.headline.rows}
    assert by_claim["eTL-P beats Mod-All"] == "not tested under any reading"


ATTACK = {"e1": 99.5, "e8": 40, "e8-long": 43, "e9": 60, "e10": 51, "e11": 62, "e12": 52}
ATTACK |= {"e13": 63, "e14": 54, "e15": 68}
CURRICULUM = Scores(
    {f"{name} rprop": score for name, score in ATTACK.items()}
    | {f"{name} adam": score + 0.02 * (100 - score) for name, score in ATTACK.items()}
    | {"conv": 48, "conv-long": 50, "minefield-curriculum": 55}
)


@both_verdicts
def test_curriculum_paper_claims(verdict, tmp_path):
    scores = CURRICULUM if verdict == "holds" else CURRICULUM.invert()
    curriculum_label = "minefield-curriculum"
    expected = {
        "On the minefield, a curriculum gives a jump-start": [
            scores.compute_gap(curriculum_label, "conv", EARLY)
        ],
        "On the minefield, a curriculum raises final success": [
            scores.compute_gap(curriculum_label, "conv")
        ],
        "On the minefield, a curriculum beats as many missions from scratch": [
            scores.compute_gap(curriculum_label, "conv-long")
        ],
    }
    unaided_comparisons = [(curriculum_label, "conv")]
    for trainer in TRAINERS:
        trainer_scores = Scores({name: scores[f"{name} {trainer}"] for name in ATTACK})
        without_attacker = fmean(trainer_scores[name] for name in ("e9", "e11", "e13", "e15"))
        values = {
            "With no attacker, every seed wins 99% of games": [trainer_scores["e1"]],
            "Every curriculum beats learning from scratch": [
                trainer_scores.compute_gap(name, "e8") for name in CURRICULA
            ],
            "The full curriculum beats learning from scratch": [
                trainer_scores.compute_gap("e15", "e8")
            ],
            "The full curriculum beats every shorter one": [
                trainer_scores.compute_gap("e15", name) for name in CURRICULA[:-1]
            ],
            "Curricula that begin with no attacker do better": [
                without_attacker - fmean(trainer_scores[name] for name in ("e10", "e12", "e14"))
            ],
            "The full curriculum reaches 64%": [trainer_scores["e15"]],
            "The full curriculum gives a jump-start": [
                trainer_scores.compute_gap("e15", "e8", (0, 5))
            ],
            "The full curriculum beats as many batches from scratch": [
                trainer_scores.compute_gap("e15", "e8-long")
            ],
        }
        expected |= {(text, trainer): value for text, value in values.items()}
        unaided_comparisons += [(f"{name} {trainer}", f"e8 {trainer}") for name in CURRICULA]
    for advised_label, baseline in unaided_comparisons:
        key = f"A gain remains when the teacher is silent: {advised_label} vs {baseline}"
        expected[key] = [scores.compute_gap(advised_label, baseline) / 2]
    assert_claims(
        write_results(tmp_path, "curriculum-paper", scores.build_outcomes()), expected, verdict
    )


def test_curriculum_captions_describe_a_full_study(tmp_path):
    traffic = [build_route(kind, 100_000) for kind in ("ask", "advice", "model")]
    outcomes = CURRICULUM.build_outcomes()
    outcomes["minefield-curriculum"] = Outcome(traffic=traffic)
    items = get_items(
        build_content_and_claims(write_results(tmp_path, "curriculum-paper", outcomes))[0]
    )
    assert items["headline"].caption.endswith("last stage, with its interval: batches 5,401-6,000.")
    assert items["transfer-rprop"].caption == (
        "rprop: the jump-start is over batches 1-300, and the threshold is 36%."
    )
    assert items["equal-budget"].caption.startswith("An equal budget.")
    assert items["minefield-curriculum"].panels[1].title == "An equal budget"
    assert items["minefield"].rows[2]["advice, MB"].mean == pytest.approx(2)  # without the model
    assert items["transfer-rprop"].rows[-1]["seeds that got there"] == 5


def test_curriculum_captions_describe_a_short_unfinished_study_of_one_seed(tmp_path):
    overrides = {"seeds": "0", "batches": 400, "episodes": 300, "evaluation.every": 0}
    results = write_results(tmp_path, "curriculum-paper", {}, ["e8 rprop"], overrides)
    study_content, claims = build_content_and_claims(results)
    items = get_items(study_content)
    assert "interval" not in items["headline"].caption
    assert items["transfer-rprop"].caption == (
        "rprop: E8 has no score, so there is no jump-start and no threshold."
    )
    assert {row["seeds that got there"] for row in items["transfer-rprop"].rows} == {None}
    assert items["equal-budget"].caption.startswith("All stages.")
    assert items["minefield-curriculum"].panels[1].title == "All stages"
    assert "unaided" not in items
    assert (
        find_deviations(results)
        .notices[0]
        .endswith(
            "Claims and descriptions are about the study's own settings, which other settings do "
            "not test."
        )
    )
    remarks = [
        claims["The full curriculum beats learning from scratch", trainer].remark
        for trainer in TRAINERS
    ]
    assert remarks == [
        "e8 rprop was not played",
        "played with batches = 400; as played: undecided",
    ]


@both_verdicts
def test_curriculum_sweep_claims(verdict, tmp_path):
    scores = Scores(
        {f"{name} {trainer}": ATTACK[name] for name in ("e8", "e8-long") for trainer in TRAINERS}
    )
    for index, name in enumerate(CURRICULA):
        scores |= {
            f"{name} {trainer} {rate}": 60 + index - 10 * rate
            for trainer in TRAINERS
            for rate in (0.1, 0.5, 0.9)
        }
    scores, sign = (scores, 1) if verdict == "holds" else (scores.invert(), -1)
    values = {
        "Every curriculum gains from a rate of 0.1": np.arange(19, 26),
        "Success falls at high rates": np.array([8]),
        "At 0.9, curricula rank in the order of Table 1": np.ones(6),
        "Even at 0.9, the full curriculum beats as many batches from scratch": np.array([14]),
    }
    expected = {
        (text, trainer): [*sign * value] for text, value in values.items() for trainer in TRAINERS
    }
    results = write_results(tmp_path, "curriculum-sweep", scores.build_outcomes())
    assert_claims(results, expected, verdict)
    items = get_items(build_content_and_claims(results)[0])
    success, reward = (items[name].panels[0].curves["e9"] for name in ("figure-7", "figure-8"))
    assert success.mean[0] == pytest.approx(scores["e8 rprop"])  # "every curve starts from E8"
    # Each synthetic game has 2 steps.
    assert reward.mean[0] == pytest.approx((2 * scores["e8 rprop"] / 100 - 1) / 2)


BEYOND = Scores(
    {"etl-p": 66, "etl-x": 88, "classic-etl-x": 98, "etl-p large": 65, "etl-x large": 90}
    | {"cautious, no model": 86, "advice added": 91, "attack-x": 87, "attack-x-paper-state": 71}
    | {"attack-x-paced": 85, "attack-x-paced, no curriculum": 84}
)


@both_verdicts
def test_beyond_claims(verdict, tmp_path):
    scores = BEYOND if verdict == "holds" else BEYOND.invert()
    expected = {
        "etl-x succeeds in 85% of missions": [scores["etl-x"]],
        "classic-etl-x succeeds in 95% of missions": [scores["classic-etl-x"]],
        "etl-x passes eTL-P's final level within 500 missions": [
            scores.compute_mean("etl-x", (8, 10)) - scores["etl-p"]
        ],
        "etl-x beats eTL-P on a field that it was not tuned on": [
            scores.compute_gap("etl-x large", "etl-p large")
        ],
        "The learned model beats keeping out of reach with no model": [
            scores.compute_gap("etl-x", "cautious, no model")
        ],
        "Advice adds to etl-x": [scores.compute_gap("advice added", "etl-x")],
        "attack-x wins 85% against three attackers": [scores["attack-x"], 18_300 - 6_000],
        "On the paper's own state, our learner beats the paper's 64%": [
            scores["attack-x-paper-state"],
            0,
        ],
        "A self-paced learner reaches 64% in a tenth of the paper's samples": [
            scores["attack-x-paced"],
            1_830 - 4 * 457,
        ],
        "Its curriculum helps the self-paced learner": [
            scores.compute_gap("attack-x-paced", "attack-x-paced, no curriculum")
        ],
    }
    assert_claims(write_results(tmp_path, "beyond", scores.build_outcomes()), expected, verdict)


@both_verdicts
def test_foresight_claims(verdict, tmp_path):
    scores = Scores(
        {"cautious 1": 85, "cautious 2": 88, "learned 1": 86, "learned 2": 90, "learned 4": 94}
    )
    scores = scores if verdict == "holds" else scores.invert()
    expected = {
        "etl-x-ahead succeeds in 92% of missions": [scores["learned 4"]],
        "It is 2 points above the same learner with no model": [
            scores.compute_gap("learned 4", f"cautious {moves}") for moves in (1, 2)
        ],
        "One move ahead, the learned model beats having none": [
            scores.compute_gap("learned 1", "cautious 1")
        ],
        "Two moves ahead, the learned model beats having none": [
            scores.compute_gap("learned 2", "cautious 2")
        ],
    }
    assert_claims(write_results(tmp_path, "foresight", scores.build_outcomes()), expected, verdict)


@both_verdicts
def test_price_of_advice_claims(verdict, tmp_path):
    labels = load_cached_study("price-of-advice", **FIVE_SEEDS).conditions
    scores = Scores({label: 30 + index for index, label in enumerate(labels)})
    scores = scores if verdict == "holds" else scores.invert()
    expected = {"With total loss, eTL-P is Mod-P move for move": [verdict == "holds"]}
    for method, baseline in {"etl": "conv", "ae": "conv", "ptl": "conv", "etl-p": "mod-p"}.items():
        suffixes = {
            "over a perfect link": "",
            "on 80 bytes a mission": " budget 80",
            "with half its advice lost": " loss 0.5" if method == "ptl" else " loss 0.293",
            "with half its advice late": " late 0.5",
        }
        for description, suffix in suffixes.items():
            expected[f"{method} helps {description}"] = [
                scores.compute_gap(method + suffix, baseline, WHOLE)
            ]
    outcomes = scores.build_outcomes()
    if verdict == "holds":
        outcomes["etl-p loss 1.0"] = Outcome(fingerprint="mod-p")
    results = write_results(tmp_path, "price-of-advice", outcomes)
    assert_claims(
        results, {key: [*map(float, values)] for key, values in expected.items()}, verdict
    )
    ages = {
        row["condition"]: [*row.values()][1]
        for row in get_items(build_content_and_claims(results)[0])["ages"].rows
    }
    assert ages["early+reuse age 30"].mean == pytest.approx(
        scores.compute_gap("early+reuse age 30", "lake", WHOLE), abs=1e-3
    )


def write_advising_results(directory, areas, overrides=FIVE_SEEDS):
    """Play only the labels of `areas` on Taxi. A piece of budget costs a student 10 bytes."""
    outcomes = {}
    for name, area in areas.items():
        budget = name.rpartition(" ")[2]
        row_count = 3 * int(budget) if budget.isdigit() else 1
        outcomes[f"taxi {name}"] = Outcome(
            evaluation=area, traffic=[build_route("advice", row_count)]
        )
    labels = load_cached_study("advising", **overrides).conditions
    return write_results(directory, "advising", outcomes, labels.keys() - outcomes, overrides)


def build_taxi_areas(changes):
    labels = load_cached_study("advising", **FIVE_SEEDS).conditions
    names = [label.removeprefix("taxi ") for label in labels if label.startswith("taxi ")]
    return dict.fromkeys(names, 41) | {"none": 40, "everything": 80, "ptl 1000": 50} | changes


@pytest.mark.parametrize(
    ("changes", "values", "verdict"),
    [
        ({"lessons 100": 53, "lessons 1000": 65}, (13 - 10, 25 - 20), "holds"),
        ({"lessons 100": 47, "lessons 300": 70, "lessons 1000": 55}, (-3, -5), "does not hold"),
        ({"lessons 100": 53, "lessons 1000": 59, "everything": 60}, (3, 19 - 18), "holds"),
    ],
)
def test_advising_claims(changes, values, verdict, tmp_path):
    expected = {
        "In taxi, lessons gains as much as ptl with a tenth of its bytes": [values[0]],
        "In taxi, lessons gains twice as much as ptl, or 90% of the ceiling, with its bytes": [
            values[1]
        ],
    }
    assert_claims(write_advising_results(tmp_path, build_taxi_areas(changes)), expected, verdict)


def test_advising_claims_are_untested_until_every_peer_budget_is_played(tmp_path):
    areas = build_taxi_areas({"lessons 1000": 65})
    del areas["lessons 100"]
    _, claims = build_content_and_claims(write_advising_results(tmp_path, areas))
    assert [claim.remark for claim in claims.values()] == ["taxi lessons 100 was not played"] * 2


@pytest.mark.parametrize(
    ("areas", "seeds", "has_baseline", "has_ceiling", "harm"),
    [
        ({"none": 40, "everything": 80, "ptl 1000": 30}, "0-4", True, True, "yes"),
        ({"none": 40, "ptl 1000": 30}, "0-1", True, False, ""),
        ({"none": 40, "ptl 1000": 50}, "0-4", True, False, ""),
        ({"ptl 1000": 30}, "0-4", False, False, ""),
    ],
)
def test_advising_texts(areas, seeds, has_baseline, has_ceiling, harm, tmp_path):
    study_content, _ = build_content_and_claims(
        write_advising_results(tmp_path, areas, {"seeds": seeds})
    )
    (section,) = study_content.sections
    assert section.text.startswith(
        "Learning alone has an evaluation area of 40.0%." if has_baseline else "Bytes are those"
    )
    assert (
        "The ceiling, everything, has no budget." in study_content.headline.caption
    ) == has_ceiling
    row = get_items(study_content)["methods-taxi"].rows[-1]
    assert (row["does harm"], row["talk, kB a student"]) == (harm, pytest.approx(10))


@pytest.mark.parametrize("areas", [{"none": 40}, {"everything": 80}])
def test_study_with_too_few_results_for_its_charts_has_a_report(areas, tmp_path):
    write_advising_results(tmp_path, areas)
    assert "This has not finished" in write_report(tmp_path).page.read_text("utf-8")


@pytest.mark.parametrize(
    ("overrides", "notice", "is_tested"),
    [
        ({}, None, True),
        ({"seeds": "1000-1009,1010-1029"}, None, True),
        ({"seeds": "0-4"}, "Not as the study has it: seeds = 0-4, not 1000-1029.", True),
        ({"episodes": 6000}, "Not as the study has it: episodes = 6,000, not 5,000. Claims", False),
        ({"episodes": 100}, "Shortened: episodes = 100, not 5,000. Claims", False),
    ],
)
def test_notice_and_verdicts_say_how_a_study_was_changed(overrides, notice, is_tested, tmp_path):
    contents = compose_content(write_results(tmp_path, "foresight", {}, overrides=overrides))
    assert [text.startswith(notice) for text in contents.notices] == ([True] if notice else [])
    markup = render_page(
        contents, defaultdict(bytes), defaultdict(lambda: ChartImages(b"", b"<svg/>", b""))
    )
    assert "4 claims" in markup
    assert ("As played: does not hold 4." in markup) != is_tested
    assert ("Not tested: played with episodes" in markup) != is_tested
    assert re.search(r"\(49\.\d to 50\.\d; needs above 92\)", markup)
    assert "(no spread; needs above 2)" in markup


def test_claim_on_a_count_that_no_seat_reported_was_not_measured(tmp_path):
    unplayed = [
        label for label in load_cached_study("etl-p-paper").conditions if "three" not in label
    ]
    _, claims = build_content_and_claims(
        write_results(tmp_path, "etl-p-paper", {}, unplayed, overrides={})
    )
    assert claims["eTL-P consults fewer weights than Mod-All"].remark == "it was not measured"


# The remaining sentences describe a study's own settings. With other settings, the notice above
# says so. Each row is a sentence, a setting, and its value under each label.
DESCRIPTIONS = [
    ("Figure 4. No predators.", "etl-p-paper", "world.predators",
     {f"classic-{method}": 0 for method in ("conv", "etl", "ae", "ptl")}),
    ("All on from the start", "etl-p-paper", "transfer.first_episode", {"etl": 0, "etl-p": 0}),
    ("Switched on part-way", "etl-p-paper", "prediction.first_episode",
     {"mod-p staged": 1000, "etl-p staged": 2000}),
    ("Variation, fading or constant", "etl-p-paper", "transfer.variation_fades",
     {"etl": True, "etl constant": False, "etl-p": True, "etl-p constant": False}),
    ("Prediction with the true model", "etl-p-paper", "prediction.candidates",
     {"mod-p": ["true"], "etl-p": ["true"], "cautious": ["cautious"]}),
    ("of vigilance 0.1, 0.4 and 0.9", "etl-p-paper", "prediction.candidates",
     {f"{method} three": [0.1, 0.4, 0.9] for method in ("mod-p", "etl-p", "mod-all")}),
    ("One FALCON candidate each, or all three.", "etl-p-paper", "prediction.share",
     {"mod-p three": "split", "etl-p three": "split", "mod-all three": "all"}),
    ("All 99 candidates", "etl-p-paper", "prediction.sweep", {"mod-p 99": 99, "etl-p ms-cd": 99}),
    ("one navigator has a FALCON model, one an MLP and one none", "etl-p-paper",
     "prediction.candidates", {"mod-p mixed": [[0.2, 0.2, 0.5], "mlp", "none"]}),
    ("fitness has a rate of 0.0005, and not 0.01", "etl-p-readings", "transfer.fitness_rate",
     {"etl-p, slow fitness": 0.0005, "etl-p": 0.01}),
    ("each demonstration once, and not 30 times", "etl-p-readings", "prediction.mlp_epochs",
     {"mod-p mixed, one pass": 1, "mod-p mixed": 30}),
    ("there are 300 demonstrations, and not 3,000", "etl-p-readings", "predator.demonstrations",
     {"mod-p 99, few shown": 300, "mod-p 99": 3000}),
    ("adds 0.1 to its own value", "etl-p-readings", "transfer.ae_bonus",
     {"classic-ae, bonus": 0.1}),
    ("sends one step of each mission, and not three", "etl-p-readings", "transfer.ptl_tuples",
     {"classic-ptl, one tuple": 1, "classic-ptl": 3}),
    ("every experiment has both", "curriculum-paper", "learner.trainer",
     {f"{name} {trainer}": trainer for name in PAPER for trainer in TRAINERS}),
    ("Advice is the questions and answers of the last stage.", "curriculum-paper", "minds.use",
     {f"{name} {trainer}": "mentor" for name in CURRICULA for trainer in TRAINERS}),
    ("the questions and answers of the last stage", "curriculum-sweep", "minds.use",
     {f"{name} adam 0.5": "mentor" for name in CURRICULA}),
    ("Success at each transfer rate", "curriculum-sweep", "curriculum.phi",
     {f"{name} rprop {rate}": rate for name in CURRICULA for rate in (0.1, 0.5, 0.9)}),
    ("attack-e15 has our tuned trainer", "beyond", "learner.trainer", {"attack-e15": "adam"}),
    ("see where the attackers are", "beyond", "state.kind",
     {"attack-x": "offsets", "attack-x-paced": "offsets", "attack-x-paper-state": "paper"}),
    ("while still exploring", "beyond", "learner.epsilon", {"attack-e15": 0.1, "attack-x": 0.1}),
    ("a tenth of the paper's samples", "beyond", "samples",
     {"attack-e15": 600, "attack-x-paced": 600}),
    ("A larger field", "beyond", "world.size", {"etl-x large": 16, "etl-x": 12}),
    ("a FALCON of vigilance 0.9", "foresight", "prediction.candidates",
     {"learned 4": [0.9], "coarse 4": [0.1], "true 4": ["true"]}),
    ("Late advice is discarded here.", "price-of-advice", "transfer.reuse",
     {f"{method} late 0.5": False for method in ("etl", "ae", "etl-p")}),
    ("and last with no limit", "price-of-advice", "link.budget", {"etl": -1, "etl budget 80": 80}),
    ("the ticks by which every message is late", "price-of-advice", "link.delay_chance",
     {"ptl age 30": 1.0, "early+reuse age 30": 1.0}),
]  # fmt: skip


@pytest.mark.parametrize("row", DESCRIPTIONS, ids=lambda row: row[0])
def test_description_agrees_with_the_settings_of_its_study(row):
    _, name, key, expected = row
    conditions = load_cached_study(name).conditions
    assert {label: attrgetter(key)(conditions[label].scenario) for label in expected} == expected


def test_tables_of_stages_agree_with_the_settings_of_their_study():
    conditions = load_cached_study("curriculum-paper").conditions
    for name, (attackers, _) in PAPER.items():
        stages = conditions[f"{name} adam"].scenario.stages()
        assert " ".join(str(stage["attackers"]) for stage in stages) == attackers
    stages = conditions["minefield-curriculum"].scenario.stages()
    assert [stage["predators"] for stage in stages] == [0, 1, 2, 3]  # "Each stage adds a predator."
