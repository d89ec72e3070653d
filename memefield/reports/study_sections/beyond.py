"""Compares our learners with the papers', and ablates their components."""

from memefield.analysis.metrics import LAST_TENTH, Span
from memefield.analysis.result_set import ResultSet
from memefield.reports.charts.lines import LineChart, Panel
from memefield.reports.charts.rows import IntervalChart
from memefield.reports.claims import Check, Claim, check_lead, check_level
from memefield.reports.glossary import CURRICULUM_METHODS, MINEFIELD_METHODS
from memefield.reports.model import Row, Section, StudyContent, Table, format_interval_suffix

_FIRST_TENTH, _EARLY_SPAN = Span(0, 10, "first tenth"), Span(8, 10)
_MINEFIELD_LABELS = {
    "Three against three": ("conv", "etl-p", "etl-x"),
    "No predators": ("classic-conv", "classic-etl", "classic-etl-x"),
    "A larger field": ("conv large", "etl-p large", "etl-x large"),
}
_ATTACK_LABELS = (
    "attack-e15",
    "attack-x",
    "attack-x-paper-state",
    "attack-x-paced",
    "attack-x-paced, no curriculum",
)
_E15_BATCHES = 18_300
_PAPER_SUCCESS = {"etl-p": 63, "attack-e15": 64}
_TERMS = {
    "faithful": "the paper's method; attack-e15 has our tuned trainer",
    "etl-x|classic-etl-x": "our minefield learner: exact categories on a small state, intents, "
    "shared endings and a learned model of the predators",
    "large": "a larger field with more mines and tanks, on which nothing was tuned",
    "attack-x": "our wider network, which sees where the attackers are",
    "attack-x-paper-state": "our best learner on the paper's own state",
    "attack-x-paced": "attack-x's state, with a learner that ends its own stages",
    "doubt": "the value that a move loses if a wrong prediction would mean capture",
    "TD rate|TD rule": "how far, and by which rule, a value moves towards its target",
    "epsilon": "the chance of a random move",
}


def build_content(results: ResultSet) -> StudyContent:
    sections = [
        _build_minefield_section(results),
        _build_ablation_section(results),
        _build_attack_section(results),
    ]
    return StudyContent(
        _build_headline_table(results), sections, MINEFIELD_METHODS | CURRICULUM_METHODS | _TERMS
    )


def _build_headline_table(results: ResultSet) -> Table:
    unit = results.metric.unit
    pairs = [labels[1:] for labels in _MINEFIELD_LABELS.values()]
    pairs += [("attack-e15", "attack-x-paper-state"), ("attack-e15", "attack-x")]
    rows: list[Row] = [
        {
            "ours": our_label,
            f"ours, {unit}": results.compute_scores(our_label).estimate(),
            "faithful": faithful_label,
            f"faithful, {unit}": results.compute_scores(faithful_label).estimate(),
            f"the paper, {unit}": _PAPER_SUCCESS.get(faithful_label),
        }
        for faithful_label, our_label in pairs
    ]
    return Table("headline", f"Success over the last tenth{format_interval_suffix(rows)}.", rows)


def _build_minefield_section(results: ResultSet) -> Section:
    metric = results.metric
    all_labels = [label for labels in _MINEFIELD_LABELS.values() for label in labels]
    panels = [
        Panel(
            title,
            {label: results.compute_curve(label) for label in labels},
            "missions",
            metric.heading,
            _PAPER_SUCCESS,
        )
        for title, labels in _MINEFIELD_LABELS.items()
    ]
    windows = {span: results.describe_span(all_labels, span) for span in (LAST_TENTH, _EARLY_SPAN)}
    rows: list[Row] = [
        {
            "condition": label,
            **{
                f"{window}, {metric.unit}": results.compute_scores(label, span).estimate()
                for span, window in windows.items()
            },
            "talk, MB": results.sum_talk_bytes(label, 1e6).estimate(),
        }
        for label in all_labels
    ]
    early_difference = results.compute_scores("etl-x", _EARLY_SPAN) - results.compute_scores(
        "etl-p"
    )
    checks = {
        "etl-x succeeds in 85% of missions": check_level(results, "etl-x", 85),
        "classic-etl-x succeeds in 95% of missions": check_level(results, "classic-etl-x", 95),
        "etl-x passes eTL-P's final level within 500 missions": Check(
            f"etl-x in {windows[_EARLY_SPAN]} vs etl-p in {windows[LAST_TENTH]}",
            early_difference,
            unit=metric.gain_unit,
        ),
        "etl-x beats eTL-P on a field that it was not tuned on": check_lead(
            results, "etl-x large", "etl-p large"
        ),
    }
    items: list[LineChart | Table] = [
        LineChart("minefield-curves", "Our learner and the faithful ones.", panels),
        Table("minefield", "Success, and the payload that navigators sent each other.", rows),
    ]
    claims = [Claim("our target", text, [check], "minefield") for text, check in checks.items()]
    return Section("The minefield", "", items, claims)


def _build_ablation_section(results: ResultSet) -> Section:
    baselines = {
        label: condition.against
        for label, condition in results.conditions.items()
        if condition.against in ("etl-x", "classic-etl-x")
    }
    spans = {results.describe_span(baselines, span): span for span in (LAST_TENTH, _FIRST_TENTH)}
    gains = {
        label: {
            name: check_lead(results, label, baseline, span).estimate()
            for name, span in spans.items()
        }
        for label, baseline in baselines.items()
    }
    rows: list[Row] = [
        {
            "change": label,
            "seeds": len(results.get_seeds(label)),
            **{f"{name}, {results.metric.gain_unit}": gain for name, gain in gains[label].items()},
            "talk, kB": (
                (results.sum_talk_bytes(label) - results.sum_talk_bytes(baseline)) / 1e3
            ).estimate(),
        }
        for label, baseline in baselines.items()
    ]
    items: list[IntervalChart | Table] = [
        IntervalChart(
            "ablation-points",
            "What one change does to success.",
            gains,
            results.metric.gain_heading,
        ),
        Table(
            "ablation",
            "What it does in points, and to the bytes that navigators send each other.",
            rows,
        ),
    ]
    checks = {
        "The learned model beats keeping out of reach with no model": check_lead(
            results, "etl-x", "cautious, no model"
        ),
        "Advice adds to etl-x": check_lead(results, "advice added", "etl-x"),
    }
    claims = [Claim("our control", text, [check], "ablation") for text, check in checks.items()]
    return Section("What each part buys", "", items if rows else [], claims)


def _build_attack_section(results: ResultSet) -> Section:
    rows: list[Row] = []
    for label in _ATTACK_LABELS:
        stages = [
            f"{lengths.estimate().mean:,.0f}"
            for lengths in results.compute_stage_lengths(label).values()
        ]
        rows.append(
            {
                "condition": label,
                "mean batches by stage": " + ".join(stages),
                f"last tenth, {results.metric.unit}": results.compute_scores(label).estimate(),
                "advice, MB": results.sum_advice_bytes(label, 1e6).estimate(),
            }
        )
    curves = {label: results.compute_curve(label, all_stages=True) for label in _ATTACK_LABELS}
    panel = Panel("", curves, "batches in all stages", results.metric.heading, _PAPER_SUCCESS)

    def check_within_budget(label: str, min_score: float, max_batches: int) -> list[Check]:
        spare_batches = results.compute_total_length(label) * -1 + max_batches
        budget_check = Check(
            f"batches to spare, of {max_batches:,}", spare_batches, every_seed=True
        )
        return [check_level(results, label, min_score), budget_check]

    checks = {
        "attack-x wins 85% against three attackers": check_within_budget(
            "attack-x", 85, _E15_BATCHES
        ),
        "On the paper's own state, our learner beats the paper's 64%": check_within_budget(
            "attack-x-paper-state", 64, _E15_BATCHES
        ),
        "A self-paced learner reaches 64% in a tenth of the paper's samples": check_within_budget(
            "attack-x-paced", 64, _E15_BATCHES // 10
        ),
    }
    control_checks = [check_lead(results, "attack-x-paced", "attack-x-paced, no curriculum")]
    claims = [
        Claim("our target", text, claim_checks, "attack") for text, claim_checks in checks.items()
    ]
    claims.append(
        Claim(
            "our control", "Its curriculum helps the self-paced learner", control_checks, "attack"
        )
    )
    items: list[LineChart | Table] = [
        LineChart(
            "attack-curves",
            "A bar ends a stage. Until its last, a curriculum plays easier games.",
            [panel],
        ),
        Table("attack", "Success on the target task, while still exploring.", rows),
    ]
    text = (
        "attack-x and attack-x-paced see where the attackers are, which the paper's state hides, "
        "so theirs is an easier problem. attack-x-paper-state is the like-for-like comparison."
    )
    return Section("Attack avoidance", text, items, claims)
