"""Vary every setting in many scenarios: the outcome changes if and only if it is accepted."""

from collections import defaultdict
from contextlib import suppress
from itertools import batched, chain
from pkgutil import resolve_name
from typing import NamedTuple

import polars as pl
import pytest
from pydantic import BaseModel

from agents.runtime.session import ActorSession
from broker.errors import BadInput
from broker.message import Frame
from deploy.local.in_process import exchange_frames
from tests.world.effects.variations import (
    BASELINES,
    EXPECTED_UNCHANGED,
    GAME_VALUES,
    LOADED,
    SHORT_SETTINGS,
    SMALL_LAKE,
    TESTED_ELSEWHERE,
    VALUES,
)
from world.config.plan import Plan
from world.config.provenance import Provenance
from world.config.scenario import MAX_LANES, flatten_table
from world.effects.check import check_effects
from world.games import EVADERS, GAMES, get_scenario_class
from world.results.writer import build_cost_table
from world.scenarios.loading import apply_overrides, load_plan
from world.simulation.clock import Clock
from world.storage.minds import load_initial_minds


class Variation(NamedTuple):
    baseline_name: str
    key: str
    is_accepted: bool
    has_changed_outcome: bool


def list_keys(model):
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from (f"{name}.{key}" for key in list_keys(field.annotation))
        else:
            yield name


def list_varied_keys(game):
    return [key for key in list_keys(get_scenario_class(game)) if key not in TESTED_ELSEWHERE]


def build_scenario(game, base, settings, label):
    table = apply_overrides({}, SHORT_SETTINGS[game] | (SMALL_LAKE if base == "lake" else {}))
    table = apply_overrides(table, {"seeds": "0-1", "minds.save": True} | settings)
    return load_plan(base, table | {"label": label}).scenarios[0]


def is_accepted(scenario, key):
    try:
        check_effects([scenario], [Provenance("test", {key: None})], {})
    except BadInput:
        return False
    return True


def play_outcomes(plan):
    """Yield (label, value) for every affected output: moves, minds, scores and messages."""
    clock, sessions = Clock(plan), {seat: ActorSession() for seat in plan.seats}
    minds, labels = load_initial_minds(plan), [lane.scenario.label for lane in plan.lanes]

    def send_request(seat, cue, body=None):
        return sessions[seat].answer(Frame(0, clock.tick, -1, cue, (), body)).body

    for seat in plan.seats:
        send_request(seat, "welcome", plan.build_welcome(seat) | {"minds": minds.get(seat)})
    while not clock.game.is_over():
        clock.play_tick(lambda round_: exchange_frames(sessions, round_))
    yield from zip(labels, clock.game.get_fingerprints().tolist(), strict=True)
    for seat in plan.sides[EVADERS]:
        report = send_request(seat, "finish")
        model_counts = report["lanes"].get("models", [0] * len(labels))
        for lane, *learned in zip(plan.lanes, report["minds"], model_counts, strict=True):
            if seat in lane.scenario.list_evaders():
                yield lane.scenario.label, learned
    for lane, success in clock.game.drain_results()[["lane", "success"]].tolist():
        yield labels[lane], str(success)
    costs = build_cost_table(plan, clock.router.ledger).filter(pl.col("kind") != "declare")
    for label, *row in costs.drop("lane").iter_rows():
        yield label, row


def collect_outcomes(scenarios):
    """Play the scenarios as lanes of as few runs as possible, and return the outcomes by label."""
    groups, outcomes = defaultdict(list), defaultdict(list)
    for scenario in scenarios:
        groups[scenario.get_run_key()].append(scenario)
    for group in groups.values():
        for batch in batched(group, MAX_LANES // 2, strict=False):
            for label, value in play_outcomes(Plan(batch)):
                outcomes[label].append(value)
    return outcomes


def iterate_variations(game, base, settings, keys, loaded_path):
    """Yield (key, value, scenario), unless the value is invalid there or the minds do not fit."""
    current_values = dict(
        flatten_table(build_scenario(game, base, settings, "baseline").model_dump())
    )
    for key in keys:
        values = (
            loaded_path if candidate == LOADED else candidate
            for candidate in (VALUES | GAME_VALUES[game])[key]
        )
        value = next((value for value in values if value != current_values.get(key)), None)
        with suppress(BadInput):
            scenario = build_scenario(game, base, settings | {key: value}, key)
            load_initial_minds(Plan([scenario]))
            yield key, value, scenario


def vary_settings(play, game):
    (base, settings, _), *_ = BASELINES[game].values()
    pair = [("a", settings), ("b", settings | {"world.steps": 3})]
    trained = Plan([build_scenario(game, base, changed, label) for label, changed in pair])
    loaded_path = str(play(trained, log="none").path)
    scenarios, cases = [], []
    for name, (base, settings, prefixes) in BASELINES[game].items():
        settings = settings | ({"minds.load": loaded_path} if "minds.load" in settings else {})
        scenarios.append(build_scenario(game, base, settings, name))
        keys = [key for key in list_varied_keys(game) if key.startswith(prefixes)]
        refused = {}
        for key, value, scenario in iterate_variations(game, base, settings, keys, loaded_path):
            accepted = is_accepted(scenario, key)
            # One lane tries all refused values, except those that could enable each other.
            if accepted or key.startswith(("exploration.", "transfer.variation")):
                scenarios.append(scenario.model_copy(update={"label": f"{name}: {key}"}))
                cases.append((name, key, accepted))
            else:
                refused[key] = value
        scenarios.append(build_scenario(game, base, settings | refused, f"{name}: all refused"))
        cases.append((name, "all refused", False))
    outcomes = collect_outcomes(scenarios)
    return [
        Variation(name, key, accepted, outcomes[f"{name}: {key}"] != outcomes[name])
        for name, key, accepted in cases
    ]


@pytest.fixture(scope="module")
def variations(play):
    return {game: vary_settings(play, game) for game in BASELINES}


@pytest.mark.parametrize("game", GAMES)
def test_every_setting_has_a_value_to_try(game):
    assert set(list_varied_keys(game)) - (VALUES | GAME_VALUES[game]).keys() == set()


@pytest.mark.parametrize("game", GAMES)
def test_every_rule_names_a_setting(game):
    keys = {key for name in GAMES for key in list_keys(get_scenario_class(name))}
    sections = {key.rpartition(".")[0] for key in keys}
    table = resolve_name(get_scenario_class(game).effect_rules)
    assert {*table.rules, *chain(*table.synonyms)} - keys - sections == set()


@pytest.mark.parametrize("game", BASELINES)
def test_accepted_setting_changes_the_outcome(variations, game):
    cases = [case for case in variations[game] if case.is_accepted]
    assert {
        case[:2] for case in cases if not case.has_changed_outcome
    } - EXPECTED_UNCHANGED == set()


@pytest.mark.parametrize("game", BASELINES)
def test_refused_setting_would_not_change_the_outcome(variations, game):
    cases = [case for case in variations[game] if not case.is_accepted]
    assert [case[:2] for case in cases if case.has_changed_outcome] == []


def test_every_setting_changes_the_outcome_of_some_scenario(variations):
    cases = chain(*variations.values())
    effective_keys = {case.key for case in cases if case.is_accepted and case.has_changed_outcome}
    assert {key for game in GAMES for key in list_varied_keys(game)} - effective_keys == set()
