"""Describes the settings that were played, and how they deviate from a built-in study's."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from memefield.analysis.conditions import INERT_KEYS, PlayedCondition, format_seeds
from memefield.analysis.result_set import ResultSet
from memefield.studies.definition import flatten_table, load_study
from world.config.scenario import Scenario, parse_seeds
from world.scenarios.loading import load_built_in_scenarios, make_scenario

_LENGTH_KEYS = ("episodes", "batches", "steps")
_MAX_LISTED_LABELS = 4  # in one sentence
# By the setting that delays a method: the settings that switch it on, with their values when off.
_METHOD_SWITCHES: dict[str, dict[str, Any]] = {
    "transfer.first_episode": {"transfer.method": "none", "transfer.endings": False},
    "prediction.first_episode": {"prediction.candidates": [], "prediction.sweep": 0},
}


class Deviations(NamedTuple):
    notices: list[str]  # warnings for the top of the report
    changes_by_label: dict[str, str]  # by label: how its settings differ from the built-in study's
    inactive_methods: dict[str, str]  # by label: the setting that kept a method from starting


def describe_condition(condition: PlayedCondition) -> tuple[str, str]:
    """Return, as text, the built-in scenario that `condition` is based on and its changes."""
    about, label = condition.settings["about"], condition.settings["label"]
    bases = {
        name: base_table
        for name, base_table in load_built_in_scenarios().items()
        if base_table["game"] == condition.game
    }
    matching_names = (name for name, base_table in bases.items() if base_table["about"] == about)
    base = next(matching_names, label if label in bases else None)
    table = {"base": base} if base else {"game": condition.game}
    base_scenario = make_scenario(table, {"label": "defaults"}, "report")
    changes = [
        f"{key} = {format_setting(value)}"
        for key, value, _ in _diff_settings(condition, base_scenario)
    ]
    origin = f"{base}: {about}" if base else about or "The game's defaults"
    return origin, "; ".join(
        changes + _describe_minds(condition) + _describe_custom_seats(condition)
    )


def describe_results(results: ResultSet, labels: Sequence[str]) -> str:
    """Return the header's description of what was run. `labels` supply the seeds and lengths."""
    conditions, sentences = results.conditions, []
    if len(conditions) <= _MAX_LISTED_LABELS:
        for label, condition in conditions.items():
            origin, changes = describe_condition(condition)
            if not origin.startswith(f"{label}:"):
                prefix = f"{label} starts from "
            else:  # a change can make the built-in scenario's description untrue
                prefix = "Based on " if changes else ""
            sentences.append(f"{prefix}{origin}{f'. It has {changes}' if changes else ''}.")
    else:
        sentences.append(f"{len(conditions)} conditions, each described under Settings.")
    lengths: dict[str, set[float]] = {}
    for label in labels:
        noun_lengths = lengths.setdefault(results.get_length_unit([label]), set())
        noun_lengths.update(results.compute_total_length(label).values.values())
    length_text = ", or ".join(
        f"{_format_range(noun_lengths)} {episode_noun}"
        for episode_noun, noun_lengths in lengths.items()
    )
    seeds = list(dict.fromkeys(format_seeds(results.get_seeds(label)) for label in labels))
    if labels:
        has_previous_stage = any(conditions[label].previous_stage for label in labels)
        suffix = ", counting those that trained their loaded minds" if has_previous_stage else ""
        sentences.append(f"Seeds {_format_alternatives(seeds)}, with {length_text} each{suffix}.")
    step_count = sum(run["agent_steps"] for run in results.summaries)
    releases = " and ".join(sorted({run["release"] for run in results.summaries}))
    is_evaluated = any(results.get_measures(label).has_evaluations for label in conditions)
    scope = "outside evaluations" if is_evaluated else "in all"
    sentences.append(f"{step_count:,} moves {scope}, played by Memefield {releases}.")
    return " ".join(sentences)


def find_deviations(results: ResultSet) -> Deviations:
    """Return every way in which `results` are not a complete run of their study as defined."""
    notices: list[str] = []
    changes_by_label: dict[str, str] = {}
    if section := results.record.get("section"):
        notices, changes_by_label = _compare_with_built_in(results, section)
    elif overrides := results.record.get("overrides"):
        overrides_text = "; ".join(f"{key} = {value}" for key, value in overrides.items())
        notices.append(f"Played with these overrides of the study's file: {overrides_text}.")
    if results.unread_params_warning:
        notices.append(results.unread_params_warning)
    if not results.is_complete:
        notices.append("This has not finished. What follows is the part that has.")
    if any(summary["status"] != "complete" for summary in results.summaries):
        notices.append("A run stopped early, so its scores are of the last stage that it reached.")
    notices += _describe_missed_moves(results)
    untrained_labels = {
        lane["label"]: None
        for summary in results.summaries
        for lane in summary["lanes"]
        if any("untrained_stages" in seat for seat in lane["seats"].values())
    }
    if untrained_labels:
        labels_text = join_labels(list(untrained_labels))
        notices.append(f"A stage ended before the network was trained, in {labels_text}.")
    inactive_methods = {
        label: key for label in results.conditions for key in _find_inactive_methods(results, label)
    }
    if inactive_methods:
        notices.append(
            f"The run ended before a method came on, in {join_labels(list(inactive_methods))}."
        )
    if custom_labels := [
        label for label, condition in results.conditions.items() if condition.custom_seats
    ]:
        notices.append(f"Custom agents played in {join_labels(custom_labels)}.")
    return Deviations(notices, changes_by_label, inactive_methods)


def format_setting(value: Any) -> str:
    if type(value) is int:
        return f"{value:,}"
    return value if isinstance(value, str) else json.dumps(value)


def join_labels(labels: list[str]) -> str:
    """Join `labels` for a sentence, abbreviating a long list."""
    suffix = (
        f"; and {len(labels) - _MAX_LISTED_LABELS} more"
        if len(labels) > _MAX_LISTED_LABELS + 1
        else ""
    )
    return "; ".join(labels[:_MAX_LISTED_LABELS] if suffix else labels) + suffix


def _compare_with_built_in(results: ResultSet, name: str) -> tuple[list[str], dict[str, str]]:
    """Compare `results` with the built-in study `name`; return notices and changes by label."""
    changes_by_label, is_shortened = {}, False
    changes: dict[tuple[str, str], dict[str, None]] = {}  # (key, actual value): expected values
    for label, expected_condition in load_study(name, load_environments=False).conditions.items():
        if (condition := results.conditions.get(label)) is None:
            continue
        differences = list(_diff_settings(condition, expected_condition.scenario))
        intervals = (condition.settings.get(f"evaluation.{n}") for n in ("every", "every_steps"))
        if not any(intervals):  # evaluation does not affect training
            differences = [
                difference
                for difference in differences
                if not difference[0].startswith("evaluation.")
            ]
        if descriptions := [
            f"{key} = {format_setting(actual)}" for key, actual, _ in differences
        ] + _describe_custom_seats(condition):
            changes_by_label[label] = descriptions[0] + (
                " and other changes" if descriptions[1:] else ""
            )
        if (seeds := condition.settings["seeds"]) != format_seeds(
            parse_seeds(expected_condition.scenario.seeds)
        ):
            differences.append(("seeds", seeds, expected_condition.scenario.seeds))
        for key, actual, expected in differences:
            expected = (
                _get_last_stage_length(expected_condition.scenario, key)
                if key in _LENGTH_KEYS
                else expected
            )
            is_shortened |= key in _LENGTH_KEYS and actual < expected
            changes.setdefault((key, format_setting(actual)), {})[format_setting(expected)] = None
    if not changes:
        return [], changes_by_label
    changes_text = "; ".join(
        f"{key} = {actual}, not {_format_alternatives(expected)}"
        for (key, actual), expected in changes.items()
    )
    notice = f"{'Shortened' if is_shortened else 'Not as the study has it'}: {changes_text}."
    if changes_by_label:
        notice += (
            " Claims and descriptions are about the study's own settings, which other settings do "
            "not test."
        )
    return [notice], changes_by_label


def _get_last_stage_length(scenario: Any, key: str) -> int:
    """Return the last stage's length `key`, as a setting of 0 may mean the game's default."""
    return scenario.steps if key == "steps" else scenario.stages()[-1][key]


def _format_range(values: set[float]) -> str:
    return " to ".join(f"{value:,.0f}" for value in sorted({min(values), max(values)}))


def _format_alternatives(values: Collection[str]) -> str:
    return " or ".join(values) if len(values) <= 3 else f"{next(iter(values))} and others"


def _diff_settings(
    condition: PlayedCondition, scenario: Scenario
) -> Iterator[tuple[str, Any, Any]]:
    """Yield (key, value in `condition`, value in `scenario`) for each setting that differs."""
    expected_settings = dict(flatten_table(scenario.model_dump(mode="json", exclude_none=True)))
    for key, value in condition.settings.items():
        if (
            key not in INERT_KEYS
            and not key.startswith("found.")
            and value != expected_settings.get(key)
        ):
            yield key, value, expected_settings.get(key)


def _describe_minds(condition: PlayedCondition) -> list[str]:
    source = condition.minds_from or condition.settings["minds.load"]
    return [f"minds from {source}"] if source else []


def _describe_missed_moves(results: ResultSet) -> Iterator[str]:
    counts = {label: results.count_missed_moves(label).describe() for label in results.conditions}
    if descriptions := [f"{label} missed {text}" for label, text in counts.items() if text]:
        yield (
            "Scores include default moves, which replaced those that came late: "
            f"{join_labels(descriptions)}."
        )
    if uncounted := [*filter(results.has_uncounted_missed_moves, results.conditions)]:
        yield (
            f"An earlier release did not count missed moves in {join_labels(uncounted)}, so scores "
            "may include default moves."
        )


def _describe_custom_seats(condition: PlayedCondition) -> list[str]:
    seats = ", ".join(condition.custom_seats)
    return [f"custom agents in {seats}"] if seats else []


def _find_inactive_methods(results: ResultSet, label: str) -> Iterator[str]:
    """Yield "KEY = VALUE" for each `first_episode` that kept a method off in the whole run."""
    max_stage_length = max(
        max(lengths.values.values()) for lengths in results.count_stage_episodes(label).values()
    )
    settings = results.conditions[label].settings
    for key, switches in _METHOD_SWITCHES.items():
        has_method = any(
            settings.get(name, off_value) != off_value for name, off_value in switches.items()
        )
        if has_method and settings[key] >= max_stage_length:
            yield f"{key} = {settings[key]:,}"
