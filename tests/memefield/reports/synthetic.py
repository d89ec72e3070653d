"""Writes study directories with specified results, without running a simulation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from broker.version import FORMAT
from memefield.studies.directory import StudyDirectory
from world.config.plan import Plan
from world.config.scenario import parse_seeds
from world.games import get_game_spec
from world.protocol.measures import SCORE_NAMES
from world.results.scores import TEAM, compute_scores
from world.scenarios.toml_writer import format_plan_as_toml
from world.storage.file_digests import describe_files
from world.storage.json_files import read_json, write_json

GAME_COUNT = 1_000_000  # in each row of the episode table, so that any score is exact
_COST_COLUMNS = ("delivered", "lost", "over_budget", "late", "pending", "delayed")
_EVALUATION_COLUMNS = ("evaluation_rows", "evaluation_payload_bytes")
_MEASURES = {"lane": pl.Int32, "label": pl.String, "seed": pl.Int64, "stage": pl.Int64}
_MEASURES |= {"episode": pl.Int64, "seat": pl.String, "name": pl.String, "value": pl.Float64}


class Outcome(NamedTuple):
    """The results of every seed of a condition. A tuple has one value per seat."""

    score: float | tuple = 50  # over the last tenth, in per cent; see `compute_progress`
    evaluation: float | tuple = 25
    has_success: bool = True  # else `score` and `evaluation` are returns
    traffic: Sequence[dict] = ()  # from `build_route`
    measures: Mapping[str, float] = {}  # each seat logs these in episode 0
    counts: Mapping[str, float | tuple] = {}  # per-seat fields of summary.json
    gameless_seeds: Sequence[int] = ()  # no game ended in these
    fingerprint: str = ""
    captures: float | None = None  # per mission, by predator-0


def compute_progress(percent):
    """Return the share of its final score that a condition has at `percent` of a stage."""
    return np.where(percent >= 90, 1, 0.8 + 0.002 * percent)


def build_route(kind, rows, sender="navigator-1", receiver="navigator-0", row_bytes=10, **counts):
    """Return a row of costs.parquet. `counts` are its other columns; the rest is delivered."""
    dropped_count = sum(counts.get(status, 0) for status in ("lost", "over_budget", "late"))
    route = {"kind": kind, "sender": sender, "receiver": receiver, "rows": rows}
    route |= {"payload_bytes": rows * row_bytes, **dict.fromkeys(_COST_COLUMNS, 0), **counts}
    evaluation_rows = counts.get("evaluation_rows", 0)
    route |= zip(_EVALUATION_COLUMNS, (evaluation_rows, evaluation_rows * row_bytes), strict=True)
    return route | {"delivered": rows - dropped_count}


def write_study(directory, study, outcomes, unplayed=(), **summary_fields):
    """Write `study` with an Outcome for each label; `summary_fields` override summary.json.

    With `format=2`, the runs lack what format 3 added.
    """
    labels_by_run = defaultdict(list)
    for label, condition in study.conditions.items():
        key = label in unplayed, condition.scenario.game, condition.alone and label
        labels_by_run[key].append(label)
    conditions = {
        label: condition._asdict()
        | {"settings": condition.scenario.model_dump(mode="json", exclude_none=True)}
        | {"scenario": None, "provenance": None, "agents": {}}
        for label, condition in study.conditions.items()
    }
    record = study._asdict() | {"format": FORMAT, "overrides": study.format_overrides()}
    record |= {"conditions": conditions, "runs": [*labels_by_run.values()]}
    study_directory = StudyDirectory(directory)
    directory.mkdir(exist_ok=True)
    write_json(study_directory.manifest_path, record)
    for index, labels in enumerate(labels_by_run.values()):
        if labels[0] not in unplayed:
            scenarios = [study.conditions[label].scenario for label in labels]
            write_run(
                study_directory.get_run_directory(index), scenarios, outcomes, **summary_fields
            )
    return study_directory


def rewrite_summary(run, **fields):
    """Replace `fields` of a run's summary, and record its files as they are now."""
    summary = read_json(run.summary, "summary")
    files = describe_files(run.path / name for name in summary["files"])
    write_json(run.summary, summary | fields | {"files": files})


def write_run(run, scenarios, outcomes, **summary_fields):
    lanes, lane_rows, progress, measures, costs = [], [], [], [], []
    for scenario in scenarios:
        outcome = outcomes.get(scenario.label, Outcome())
        measure_rows = [*_build_measures(scenario, outcome)]
        acts = [build_route("act", 1, seat, "world") for seat in scenario.list_evaders()]
        progress += _build_progress(scenario, outcome)
        for seed in parse_seeds(scenario.seeds):
            key = {"lane": len(lanes), "label": scenario.label, "seed": seed}
            lanes.append(_build_lane(scenario, seed, outcome))
            has_games = seed not in outcome.gameless_seeds
            lane_rows.append(key | {"has_games": has_games, "has_success": outcome.has_success})
            measures += (key | row for row in measure_rows)
            costs += (key | route for route in outcome.traffic or acts)
    episodes = _build_episodes(scenarios[0].game, lane_rows, progress)
    measures = pl.DataFrame(measures, _MEASURES)
    costs = pl.DataFrame(costs).cast({"lane": pl.Int32})
    for (index, seat), values in compute_scores(episodes.lazy(), measures.lazy(), "").items():
        (lanes[index] if seat == TEAM else lanes[index]["seats"][seat]).update(values)
    routes = costs.group_by("kind", "sender", "receiver", maintain_order=True).agg(
        count=pl.len(), rows=pl.sum("rows"), bytes=pl.sum("payload_bytes")
    )
    summary = {"format": FORMAT, "release": "0.3.0", "status": "complete", "actors": []}
    summary |= {"game": scenarios[0].game, "ticks": 70, "agent_steps": 1200, "wall_seconds": 2.0}
    summary |= {"lanes": lanes, "routes": routes.to_dicts()} | summary_fields
    run.path.mkdir(parents=True, exist_ok=True)
    write_json(run.summary, summary)
    episodes.write_parquet(run.episodes)
    measures.write_parquet(run.measures)
    costs.drop(_EVALUATION_COLUMNS if summary["format"] < 3 else ()).write_parquet(run.costs)
    # An outside world's plan needs the environment, and these scenarios may not share a plan.
    if scenarios[0].game != "external" and len(scenarios) == 1:
        text = format_plan_as_toml(Plan(scenarios))
        run.scenario.write_text(
            text.replace(f"format = {FORMAT}", f"format = {summary['format']}", 1)
        )


def _select_for_seat(value, seat_index):
    return value[seat_index] if isinstance(value, tuple) else value


def _build_lane(scenario, seed, outcome):
    seats = {
        seat: {name: _select_for_seat(value, index) for name, value in outcome.counts.items()}
        for index, seat in enumerate(scenario.list_evaders())
    }
    if outcome.captures is not None:
        seats["predator-0"] = {"captures_per_mission": outcome.captures}
    lane = {"label": scenario.label, "seed": seed, **dict.fromkeys(SCORE_NAMES), "seats": seats}
    lane["fingerprint"] = outcome.fingerprint or scenario.label
    lane["advice_used"] = outcome.counts.get("advice_used")
    if "missed_moves" in outcome.counts:
        lane["missed_moves"] = sum(counts["missed_moves"] for counts in seats.values())
    return lane


def _get_stage_lengths(scenario):
    """Return {stage: episode count} for the stages that `scenario` plays itself."""
    lengths = [stage.get("episodes", stage.get("batches")) for stage in scenario.stages()]
    if getattr(scenario.curriculum, "self_paced", False):  # its stages share one length
        lengths = [length // len(lengths) for length in lengths]
    first_stage = len(lengths) - 1 if scenario.minds.use == "mentor" else 0
    return dict([*enumerate(lengths)][first_stage:])


def _build_measures(scenario, outcome):
    stage, length = [*_get_stage_lengths(scenario).items()][-1]
    interval = scenario.evaluation.every
    name, scale = ("evaluation_success", 100) if outcome.has_success else ("evaluation_return", 1)
    for index, seat in enumerate(scenario.list_evaders()):
        key = {"stage": stage, "seat": seat}
        for episode in {interval, length // interval * interval} if interval else ():
            value = _select_for_seat(outcome.evaluation, index) / scale
            yield key | {"episode": episode, "name": name, "value": value}
        for logged_name, value in outcome.measures.items():
            yield key | {"episode": 0, "name": logged_name, "value": value}


def _build_progress(scenario, outcome):
    """Yield the scores in the last episode of each hundredth of a stage; a report needs no more."""
    for stage, length in _get_stage_lengths(scenario).items():
        episodes = np.unique(-(-np.arange(1, 101) * length // 100) - 1)
        is_late = episodes >= length * 9 // 10
        progress = compute_progress(np.where(is_late, 90, episodes * 100 // length))
        for index, seat in enumerate(scenario.list_evaders()):
            key = {"label": scenario.label, "stage": stage, "seat": seat}
            values = _select_for_seat(outcome.score, index) * progress
            yield key | {"episode": episodes.tolist(), "score": values.tolist()}


def _build_episodes(game, lanes, progress):
    """Return the episode table. Seeds differ by a constant whose mean over five in a row is 0."""
    games = pl.col("has_games").cast(pl.Int64) * GAME_COUNT
    total = (pl.col("score") + 0.1 * (pl.col("seed") % 5 - 2)) * games
    wins = pl.when("has_success").then((total / 100).round().cast(pl.Int64))
    first_failure, *other_failures = get_game_spec(game).failures
    columns = {name: [row[name] for row in progress] for name in progress[0]}
    rows = pl.DataFrame(columns).explode("episode", "score")
    return (
        pl.DataFrame(lanes)
        .join(rows, "label")
        .select(
            pl.col("lane").cast(pl.Int32),
            *("label", "seed", "stage", "episode", "seat"),
            total.alias("return"),
            (games - wins.fill_null(0)).alias(first_failure),
            *(pl.lit(0).alias(name) for name in other_failures),
            steps=GAME_COUNT * 2,
            games=games,
            success=wins,
        )
    )
