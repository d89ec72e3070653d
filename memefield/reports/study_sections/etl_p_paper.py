"""Compares our results with the figures, tables and claims of Hou, Ong, Tang and Zeng (2021)."""

from collections.abc import Iterable

from memefield.analysis.metrics import FIRST_FIFTH, LAST_TENTH, WHOLE_STAGE, Span
from memefield.analysis.result_set import ResultSet
from memefield.reports.charts.lines import LineChart, Panel
from memefield.reports.claims import Check, Claim, check_gain, check_lead, check_level
from memefield.reports.glossary import MINEFIELD_METHODS
from memefield.reports.model import Row, Section, StudyContent, Table, format_interval_suffix
from memefield.reports.study_sections.etl_p_times import (
    SEATS,
    TIMING_MARKER,
    TOLERANCE_POINTS,
    build_model_costs_section,
    build_selection_section,
)
from memefield.reports.study_sections.unaided import Comparison, build_unaided_section

METHODS = ("mod-p", "etl-p", "mod-all")

# The paper's success rates by navigator, from Tables II and IV. Mod-All has one for the team.
PAPER_SUCCESS = {
    "mod-p three": (47.25, 50.93, 57.56),
    "etl-p three": (55.85, 56.15, 58.63),
    "mod-all three": (56.54,),
    "mod-p 99": (53.81, 54.06, 56.13),
    "etl-p 99": (58.56, 59.33, 60.28),
    "mod-all 99": (55.23,),
    "mod-p ms-cd": (55.18, 54.25, 55.02),
    "etl-p ms-cd": (59.90, 59.68, 60.55),
    "mod-all ms-cd": (55.58,),
}
PAPER_TEAMS = {label: sum(rates) / len(rates) for label, rates in PAPER_SUCCESS.items()}
# Conv-MAS is not printed; it follows from Table V and equation 9.
PAPER_TEAMS |= {"etl-p": 63, "etl-p staged": 63, "conv": 42}
_TERMS = {
    "three|candidates": "with three candidate models of a predator, of vigilance 0.1, 0.4 and 0.9",
    "99": "with 99 candidate models, split among the navigators",
    "MS-CD|Top-K": "with only the nine of those 99 that are best in coverage and diversity",
    "MS-C": "with the nine that are best in coverage alone",
    "true model": "the predators' own network, given to the navigators",
    "staged": "with advice or prediction switched on part-way",
    "constant|variation": "the chance that a student varies its advice stays, and does not fade",
    "mixed": "one navigator has a FALCON model, one an MLP and one none",
    "MT": "the CPU time that a navigator takes to train its models",
    "PT": "the CPU time that a navigator takes to predict",
    "PN": "a navigator's predictions, its own and those for students",
    "work": "the weights that a navigator's predictions consulted; a count, and not a time",
}


def build_content(results: ResultSet) -> StudyContent:
    timing_labels = [label for label in results.conditions if TIMING_MARKER in label]
    section_builders = (
        _build_classic_section,
        _build_true_model_section,
        _build_three_models_section,
        build_model_costs_section,
        _build_top_k_section,
        build_selection_section,
        _build_mixed_models_section,
        _build_evaluation_gains_section,
    )
    sections = [
        _build_all_conditions_section(results, timing_labels),
        *(build_section(results) for build_section in section_builders),
    ]
    return StudyContent(
        _build_headline_table(results), sections, MINEFIELD_METHODS | _TERMS, timing_labels
    )


def _build_headline_table(results: ResultSet) -> Table:
    labels, unit = ("conv", "etl-p", *PAPER_SUCCESS), results.metric.unit
    rows: list[Row] = [
        {
            "condition": label,
            f"ours, {unit}": results.compute_scores(label).estimate(),
            f"the paper, {unit}": round(PAPER_TEAMS[label], 1),
        }
        for label in labels
    ]
    window = results.describe_span(labels)
    caption = f"Our success{format_interval_suffix(rows)}, and the paper's: {window}."
    return Table("headline", caption, rows)


def _build_classic_section(results: ResultSet) -> Section:
    labels = ("classic-conv", "classic-etl", "classic-ae", "classic-ptl")
    chart = LineChart(
        "figure-4", "Figure 4. No predators.", [_build_team_panel(results, "", labels)]
    )
    claims = [
        Claim(
            "Figure 4",
            text,
            [
                check_lead(results, f"classic-{first}", f"classic-{second}", span)
                for first, second in pairs
            ],
            chart.name,
        )
        for text, span, pairs in (
            (
                "eTL and AE do better than learning alone, over all missions",
                WHOLE_STAGE,
                [("etl", "conv"), ("ae", "conv")],
            ),
            ("eTL does better than AE, over all missions", WHOLE_STAGE, [("etl", "ae")]),
            ("eTL does better than PTL, over all missions", WHOLE_STAGE, [("etl", "ptl")]),
            (
                "eTL ends above all three others",
                LAST_TENTH,
                [("etl", "conv"), ("etl", "ae"), ("etl", "ptl")],
            ),
        )
    ]
    return Section("Transfer without predators", "", [chart], claims)


def _build_true_model_section(results: ResultSet) -> Section:
    panels = [
        _build_team_panel(results, "All on from the start", ("conv", "etl", "mod-p", "etl-p")),
        _build_team_panel(
            results,
            "Switched on part-way",
            ("conv", "etl staged", "mod-p staged", "etl-p staged"),
        ),
        _build_team_panel(results, "A control without a model", ("conv", "cautious", "mod-p")),
        _build_team_panel(
            results,
            "Variation, fading or constant",
            ("etl", "etl constant", "etl-p", "etl-p constant"),
        ),
    ]
    chart = LineChart(
        "figure-5", "Figure 5, under both readings of the text, and two controls.", panels
    )

    def check_ends_best(suffix: str) -> list[Check]:
        others = ("conv", f"etl{suffix}", f"mod-p{suffix}")
        return [check_lead(results, f"etl-p{suffix}", other) for other in others]

    def check_transfer(suffix: str, span: Span) -> list[Check]:
        pairs = (("etl", "conv"), ("etl-p", "mod-p"))
        return [
            check_lead(results, advised_label + suffix, baseline, span)
            for advised_label, baseline in pairs
        ]

    claims = [
        Claim("Figure 5", text, checks, chart.name)
        for text, checks in {
            "Predators lower success": [check_lead(results, "classic-conv", "conv")],
            "Predicting with the true model beats learning alone": [
                check_lead(results, "mod-p", "conv")
            ],
            "Transfer speeds learning": check_transfer("", FIRST_FIFTH),
            "Transfer raises final success": check_transfer("", LAST_TENTH),
            "eTL-P ends best": check_ends_best(""),
            "eTL-P ends best when methods are switched on part-way": check_ends_best(" staged"),
            "eTL-P ends at about 63%": [
                check_level(results, "etl-p", 63 - TOLERANCE_POINTS, 63 + TOLERANCE_POINTS)
            ],
        }.items()
    ] + [
        Claim("our control", text, checks, chart.name)
        for text, checks in {
            "Transfer raises final success with a constant variation too": check_transfer(
                " constant", LAST_TENTH
            ),
            "The true model beats keeping out of reach with no model": [
                check_lead(results, "mod-p", "cautious")
            ],
        }.items()
    ]
    text = "Where the paper prints the value at a curve's end, it stands in a strip to the right."
    return Section("Prediction with the true model", text, [chart], claims)


def _build_three_models_section(results: ResultSet) -> Section:
    names = ("vigilance 0.1", "vigilance 0.4", "vigilance 0.9")
    labels = [f"{method} three" for method in METHODS]
    panels = [
        _build_seat_panel(results, "mod-p three", names),
        _build_team_panel(results, "Teams", labels),
    ]
    items: list[LineChart | Table] = [
        LineChart("figure-6", "Figure 6. One FALCON candidate each, or all three.", panels),
        _build_seat_table(results, "table-2", "Table II", labels, names),
    ]
    *coarser_scores, finest_scores = (
        results.compute_scores("mod-p three", seat=seat) for seat in SEATS
    )
    finest_checks = [
        check_gain(results, f"{names[2]} vs {name}", finest_scores - scores)
        for name, scores in zip(names, coarser_scores, strict=False)
    ]
    all_candidates_check = check_gain(
        results,
        f"mod-all three vs mod-p at {names[2]}",
        results.compute_scores("mod-all three") - finest_scores,
    )
    seat_checks = {
        "The candidate of highest vigilance does best": finest_checks,
        "Holding every candidate competes with the best one": [
            all_candidates_check._replace(low=-TOLERANCE_POINTS)
        ],
        "Transfer lifts the navigator with the weakest candidate (paper: 8.6 points)": [
            check_lead(results, "etl-p three", "mod-p three", seat=SEATS[0])
        ],
        "Transfer lifts even the navigator with the best candidate (paper: 1.1 points)": [
            check_lead(results, "etl-p three", "mod-p three", seat=SEATS[2])
        ],
    }
    team_checks = {
        "eTL-P and Mod-All both beat Mod-P": [
            check_lead(results, label, labels[0]) for label in labels[1:]
        ],
        "eTL-P beats Mod-All": [check_lead(results, "etl-p three", "mod-all three")],
    }
    claims = [Claim("Table II", text, checks, "table-2") for text, checks in seat_checks.items()]
    claims += [Claim("Figure 6", text, checks, "figure-6") for text, checks in team_checks.items()]
    return Section("Three candidate models", "", items, claims)


def _build_top_k_section(results: ResultSet) -> Section:
    names = ("low vigilance", "medium vigilance", "high vigilance")
    all_model_labels, top_k_labels = (
        [f"{method} {suffix}" for method in METHODS] for suffix in ("99", "ms-cd")
    )
    panels = [
        _build_seat_panel(results, "mod-p 99", names),
        _build_team_panel(results, "Teams with all 99", all_model_labels),
        _build_seat_panel(results, "mod-p ms-cd", names),
        _build_team_panel(results, "Teams with the Top-K", top_k_labels),
    ]
    items: list[LineChart | Table] = [
        LineChart("figure-7", "Figure 7. All 99 candidates, or the nine that MS-CD keeps.", panels),
        _build_seat_table(results, "table-4", "Table IV", all_model_labels + top_k_labels, names),
    ]
    competitive_checks = [
        check_lead(results, top_k_label, all_model_label)._replace(low=-TOLERANCE_POINTS)
        for top_k_label, all_model_label in zip(top_k_labels, all_model_labels, strict=True)
    ]
    superiority_checks = [
        check_lead(results, "etl-p ms-cd", other) for other in ("mod-p ms-cd", "mod-all ms-cd")
    ]
    claims = [
        Claim(
            "Table IV",
            "With the Top-K, eTL-P beats Mod-P and Mod-All",
            superiority_checks,
            "table-4",
        ),
        Claim("Table IV", "Nine models compete with all 99", competitive_checks, "table-4"),
    ]
    return Section("Top-K of 99 candidates", "", items, claims)


def _build_mixed_models_section(results: ResultSet) -> Section:
    names = ("FALCON", "MLP", "no model")
    panels = [_build_seat_panel(results, label, names) for label in ("mod-p mixed", "etl-p mixed")]
    for panel in panels:
        panel.curves[panel.title] = results.compute_curve(panel.title)
    falcon_scores, *other_scores = (
        results.compute_scores("mod-p mixed", seat=seat) for seat in SEATS
    )
    claims = [
        Claim(
            "Figure 9",
            "A FALCON model beats an MLP and no model",
            [
                check_gain(results, f"FALCON vs {name}", falcon_scores - scores)
                for name, scores in zip(names[1:], other_scores, strict=True)
            ],
            "figure-9",
        ),
        Claim(
            "Figure 9",
            "Transfer lifts navigators with an MLP or no model (paper: 6.0 and 7.3 points)",
            [check_lead(results, "etl-p mixed", "mod-p mixed", seat=seat) for seat in SEATS[1:]],
            "figure-9",
        ),
    ]
    chart = LineChart("figure-9", "Figure 9. Navigators with unlike models, or none.", panels)
    return Section("Unlike models", "", [chart], claims)


def _build_evaluation_gains_section(results: ResultSet) -> Section:
    comparisons = [
        *(Comparison(f"classic-{method}", "classic-conv") for method in ("etl", "ae", "ptl")),
        Comparison("etl", "conv"),
        Comparison("etl-p", "mod-p"),
        Comparison("etl-p three", "mod-p three", SEATS[0]),
        Comparison("etl-p mixed", "mod-p mixed", SEATS[2]),
    ]
    return build_unaided_section(results, comparisons)


def _build_all_conditions_section(results: ResultSet, timing_labels: list[str]) -> Section:
    labels = [label for label in results.conditions if label not in timing_labels]
    unit = results.metric.unit
    last, first = (results.describe_span(labels, span) for span in (LAST_TENTH, FIRST_FIFTH))
    rows: list[Row] = [
        {
            "condition": label,
            f"{last}, {unit}": results.compute_scores(label).estimate(),
            f"the paper, {unit}": PAPER_TEAMS.get(label),
            f"{first}, {unit}": results.compute_scores(label, FIRST_FIFTH).estimate(),
            "categories": results.get_reported_values(label, "categories").estimate(),
            "own predictions": results.get_reported_values(label, "predictions").estimate(),
        }
        for label in labels
    ]
    caption = "Success and size, as means over the team. The paper's 42 follows from its Table V."
    text = (
        "Some readings of the paper were chosen with its figures in view, so agreement in level "
        "is calibration, not confirmation."
    )
    return Section("Every condition", text, [Table("teams", caption, rows)] if rows else [])


def _build_team_panel(results: ResultSet, title: str, labels: Iterable[str]) -> Panel:
    curves = {label: results.compute_curve(label) for label in labels}
    paper_scores = {label: PAPER_TEAMS[label] for label in curves if label in PAPER_TEAMS}
    return Panel(title, curves, "missions", results.metric.heading, paper_scores)


def _build_seat_panel(results: ResultSet, label: str, names: tuple[str, ...]) -> Panel:
    curves = {
        name: results.compute_curve(label, seat) for name, seat in zip(names, SEATS, strict=True)
    }
    paper_scores = dict(zip(names, PAPER_SUCCESS.get(label, ()), strict=False))
    return Panel(label, curves, "missions", results.metric.heading, paper_scores)


def _build_seat_table(
    results: ResultSet, name: str, source: str, labels: list[str], names: tuple[str, ...]
) -> Table:
    rows: list[Row] = []
    unit = results.metric.unit
    for label in labels:
        paper_scores = PAPER_SUCCESS[label]
        seats = dict(zip(names, SEATS, strict=True)) if len(paper_scores) > 1 else {"all": None}
        for (models, seat), paper_score in zip(seats.items(), paper_scores, strict=True):
            our_score = results.compute_scores(label, seat=seat).estimate()
            rows.append(
                {"condition": label, "models": models}
                | {f"ours, {unit}": our_score, f"the paper, {unit}": paper_score}
            )
    return Table(name, f"{source}. Success by navigator: {results.describe_span(labels)}.", rows)
