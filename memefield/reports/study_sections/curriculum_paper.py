"""Compares our results with Table 3 of Torres and Lozano (2020), and measures transfer."""

from math import isclose, isnan

from memefield.analysis.metrics import FIRST_FIFTH, Span
from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed, average_by_seed
from memefield.reports.charts.lines import LineChart, Panel
from memefield.reports.claims import Check, Claim, check_gain, check_lead, check_level
from memefield.reports.glossary import CURRICULUM_METHODS
from memefield.reports.model import (
    Row,
    Section,
    StudyContent,
    Table,
    format_cell,
    format_interval_suffix,
)
from memefield.reports.study_sections.unaided import Comparison, build_unaided_section

TRAINERS = ("rprop", "adam")  # the paper's trainer first
CURRICULA = ("e9", "e10", "e11", "e12", "e13", "e14", "e15")
# By experiment: attacker counts by stage (Table 1), and per cent won in the last stage (Table 3).
PAPER = {
    "e1": ("0", 99.96),
    "e2": ("1", 46.71),
    "e3": ("0 1", 65.74),
    "e4": ("2", 45.93),
    "e5": ("0 2", 50.95),
    "e6": ("1 2", 45.42),
    "e7": ("0 1 2", 60.02),
    "e8": ("3", 40.08),
    "e8-long": ("3", None),
    "e9": ("0 3", 53.36),
    "e10": ("1 3", 52.46),
    "e11": ("0 1 3", 53.22),
    "e12": ("2 3", 50.25),
    "e13": ("0 2 3", 49.31),
    "e14": ("1 2 3", 48.17),
    "e15": ("0 1 2 3", 64.00),
}
_JUMP_START = Span(0, 5, "first twentieth")
_THRESHOLD_SHARE = 0.9  # as a share of the final score of learning from scratch
_BUDGET_TOLERANCE = 0.05  # E8-long has 18,000 batches, and E15 18,300
_TERMS = {
    "conv": "navigators learn the minefield from scratch",
    "conv-long": "conv for as many missions as the whole curriculum",
    "minefield-curriculum": "navigators meet no predator, then one, two and three",
}


def build_content(results: ResultSet) -> StudyContent:
    sections = [
        _build_table_3_section(results),
        _build_transfer_section(results),
        _build_minefield_section(results),
        _build_evaluation_gains_section(results),
    ]
    headline = _build_success_table(
        results, "headline", "Table 3, the target task.", ["e8", *CURRICULA]
    )
    return StudyContent(headline, sections, CURRICULUM_METHODS | _TERMS)


def _build_success_table(results: ResultSet, file_stem: str, title: str, names: list[str]) -> Table:
    unit = results.metric.unit
    rows: list[Row] = [
        {
            "experiment": name,
            f"the paper, {unit}": PAPER[name][1],
            **{
                f"{trainer}, {unit}": results.compute_scores(f"{name} {trainer}").estimate()
                for trainer in TRAINERS
            },
            "attackers by stage": PAPER[name][0],
        }
        for name in names
    ]
    window = results.describe_span(f"{name} {trainer}" for name in names for trainer in TRAINERS)
    caption = f"{title} Success in the last stage{format_interval_suffix(rows)}: {window}."
    return Table(file_stem, caption, rows)


def _build_table_3_section(results: ResultSet) -> Section:
    panels = []
    for trainer in TRAINERS:
        curves = {name: results.compute_curve(f"{name} {trainer}") for name in ("e8", *CURRICULA)}
        paper_scores = {name: wins for name, (_, wins) in PAPER.items() if wins}
        panels.append(
            Panel(
                trainer, curves, "batches in the last stage", results.metric.heading, paper_scores
            )
        )
    items: list[Table | LineChart] = [
        _build_success_table(results, "table-3", "Table 3.", list(PAPER)),
        LineChart("target-task", "Learning the target task.", panels),
    ]
    text = (
        "Rprop is the paper read literally, and Adam is our tuned trainer; every experiment has "
        "both. Transfer rates are those of Table 3, and each seed has its own chain of mentors."
    )
    return Section(
        "Table 3",
        text,
        items,
        [claim for trainer in TRAINERS for claim in _build_claims(results, trainer)],
    )


def _build_claims(results: ResultSet, trainer: str) -> list[Claim]:
    def check_beats(first: str, second: str) -> Check:
        return check_lead(results, f"{first} {trainer}", f"{second} {trainer}")

    def compute_mean_score(*names: str) -> BySeed:
        return average_by_seed([results.compute_scores(f"{name} {trainer}") for name in names])

    easy_start_difference = compute_mean_score("e9", "e11", "e13", "e15") - compute_mean_score(
        "e10", "e12", "e14"
    )
    jump_start_check = check_lead(results, f"e15 {trainer}", f"e8 {trainer}", _JUMP_START)
    checks = {
        "With no attacker, every seed wins 99% of games": [
            check_level(results, f"e1 {trainer}", 99)._replace(every_seed=True)
        ],
        "Every curriculum beats learning from scratch": [
            check_beats(name, "e8") for name in CURRICULA
        ],
        "The full curriculum beats learning from scratch": [check_beats("e15", "e8")],
        "The full curriculum beats every shorter one": [
            check_beats("e15", name) for name in CURRICULA[:-1]
        ],
        "Curricula that begin with no attacker do better": [
            check_gain(results, "those that do vs the others", easy_start_difference)
        ],
        "The full curriculum reaches 64%": [check_level(results, f"e15 {trainer}", 64)],
    }
    source, equal_budget_checks = f"Table 3, {trainer}", [check_beats("e15", "e8-long")]
    return [
        *(Claim(source, text, claim_checks, "table-3") for text, claim_checks in checks.items()),
        Claim(
            source,
            "The full curriculum gives a jump-start",
            [jump_start_check],
            f"transfer-{trainer}",
        ),
        Claim(
            source,
            "The full curriculum beats as many batches from scratch",
            equal_budget_checks,
            "equal-budget",
        ),
    ]


def _build_transfer_section(results: ResultSet) -> Section:
    items: list[Table | LineChart] = []
    panels, metric = [], results.metric
    for trainer in TRAINERS:
        scratch_label, long_label, full_label = (
            f"{name} {trainer}" for name in ("e8", "e8-long", "e15")
        )
        threshold = _THRESHOLD_SHARE * results.compute_scores(scratch_label).estimate().mean
        rows: list[Row] = []
        for label in (f"{name} {trainer}" for name in ("e8", *CURRICULA)):
            batches, reached_count = (
                (BySeed(), 0)
                if isnan(threshold)
                else results.compute_time_to_threshold(label, threshold)
            )
            rows.append(
                {
                    "experiment": label,
                    f"jump-start, {metric.gain_unit}": check_lead(
                        results, label, scratch_label, _JUMP_START
                    ).estimate(),
                    "batches to threshold": batches.estimate(),
                    "seeds that got there": reached_count if batches else None,
                    "batches in all stages": results.compute_total_length(label).estimate().mean,
                    f"over E8-long, {metric.gain_unit}": check_lead(
                        results, label, long_label
                    ).estimate(),
                    "advice, MB": results.sum_advice_bytes(label, 1e6).estimate(),
                }
            )
        window = results.describe_span([scratch_label], _JUMP_START)
        caption = (
            f"{trainer}: the jump-start is over {window}, and the "
            f"threshold is {format_cell(round(threshold, 1))[0]}{metric.unit}."
        )
        if isnan(threshold):
            caption = f"{trainer}: E8 has no score, so there is no jump-start and no threshold."
        items.append(Table(f"transfer-{trainer}", caption, rows))
        curves = {
            label: results.compute_curve(label, all_stages=True)
            for label in (long_label, full_label)
        }
        panels.append(Panel(trainer, curves, "batches in all stages", metric.heading))
    budget_title = _describe_budget(
        results, [(f"e8-long {trainer}", f"e15 {trainer}") for trainer in TRAINERS]
    )
    caption = f"{budget_title}. Until its last stage, E15 is playing easier games."
    text = (
        "The jump-start is the lead over E8 at the start of the last stage. The "
        f"threshold is {_THRESHOLD_SHARE:.0%} of E8's final level, and a seed that never gets "
        "there counts its whole last stage. Advice is the questions and answers of the last stage."
    )
    return Section("What transfer buys", text, [*items, LineChart("equal-budget", caption, panels)])


def _describe_budget(results: ResultSet, label_pairs: list[tuple[str, str]]) -> str:
    """Return the title of a chart of all stages, which says whether each pair is equally long."""
    lengths = (
        [results.compute_total_length(label).estimate().mean for label in pair]
        for pair in label_pairs
    )
    is_equal = all(isclose(first, second, rel_tol=_BUDGET_TOLERANCE) for first, second in lengths)
    return "An equal budget" if is_equal else "All stages"


def _build_evaluation_gains_section(results: ResultSet) -> Section:
    comparisons = [
        Comparison(f"{name} {trainer}", f"e8 {trainer}")
        for trainer in TRAINERS
        for name in CURRICULA
    ]
    return build_unaided_section(
        results, [*comparisons, Comparison("minefield-curriculum", "conv")]
    )


def _build_minefield_section(results: ResultSet) -> Section:
    labels = ("conv", "conv-long", "minefield-curriculum")
    rows: list[Row] = [
        {
            "condition": label,
            "missions in all stages": results.compute_total_length(label).estimate().mean,
            f"last tenth, {results.metric.unit}": results.compute_scores(label).estimate(),
            "advice, MB": results.sum_advice_bytes(label, 1e6).estimate(),
        }
        for label in labels
    ]
    panels = [
        Panel(
            "The target task",
            {label: results.compute_curve(label) for label in labels},
            "missions in the last stage",
            results.metric.heading,
        ),
        Panel(
            _describe_budget(results, [("conv-long", "minefield-curriculum")]),
            {label: results.compute_curve(label, all_stages=True) for label in labels},
            "missions in all stages",
            results.metric.heading,
        ),
    ]
    scratch_label, long_label, curriculum_label = labels
    checks = {
        "On the minefield, a curriculum gives a jump-start": check_lead(
            results, curriculum_label, scratch_label, FIRST_FIFTH
        ),
        "On the minefield, a curriculum raises final success": check_lead(
            results, curriculum_label, scratch_label
        ),
        "On the minefield, a curriculum beats as many missions from scratch": check_lead(
            results, curriculum_label, long_label
        ),
    }
    items: list[Table | LineChart] = [
        LineChart("minefield-curriculum", "Each stage adds a predator.", panels),
        Table("minefield", "Success on the target task, and the cost of advice.", rows),
    ]
    claims = [Claim("our question", text, [check], items[0].name) for text, check in checks.items()]
    return Section("A curriculum on the minefield", "", items, claims)
