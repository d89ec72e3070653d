"""Conformance checks of an agent or a world: legal moves, determinism and exact resumption."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from msgpack import packb, unpackb

from agents.actor import ActorConfig, ActorFactory
from agents.core.component import has_method
from agents.core.errors import AgentFault
from agents.core.view import View
from agents.custom.base_classes import Agent, BatchAgent
from agents.custom.validation import load_agent_class
from agents.learners.base import Learner
from agents.runtime.factory import make_actor_factory
from agents.runtime.session import ActorSession
from agents.transfer.base import Transfer
from broker.errors import BadInput, RunFailed
from broker.message import WORLD
from deploy.agent_assignment import check_code, seat_agents
from deploy.local.in_process import exchange_frames
from world.config.plan import Plan
from world.config.scenario import flatten_table
from world.effects.check import check_effects
from world.games import GAMES, get_role
from world.protocol.observation_codec import get_observation_dtype
from world.scenarios.loading import load_built_in_scenarios, load_plan, select_world_override
from world.simulation.clock import Clock
from world.storage.minds import load_initial_minds
from world.user_code.bindings import Binding, Code, CodeOption, bind_by_object_name, bind_code
from world.user_code.importer import load_object
from world.user_code.requirements import (
    bind_world,
    get_agent_names,
    load_bindings,
    select_required_code,
)

_SCENARIO_BY_ROLE = {
    role: role_spec.scenario
    for spec in [*GAMES.values()][::-1]
    for role, role_spec in spec.roles.items()
}
_CHECKPOINT_TICKS = 23  # the interval between simulated checkpoints
_SHORT_STEP_SETTINGS = {"steps": 200, "curriculum.steps": 50, "evaluation.every_steps": 100}


class _AlwaysAskingStudent(Agent):
    """Asks at every step. A built-in student would ask only once a partner's fitness is higher."""

    def choose_teacher(self, view: View) -> str:
        return self.partners[0]

    def act(self, view: View) -> int:
        return view.legal[0] if view.advice is None else view.advice


def run_conformance_checks(
    agent: str | type | None,
    seat: str | None = None,
    scenario: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    code: CodeOption = None,
    world: Any = None,
) -> Iterator[str]:
    """Yield a line for each passed check. The first failure raises RunFailed with a remedy.

    `agent` is an agent class, a Learner, a Transfer or a SPEC. If it is None, `world` is checked.
    """
    bindings = bind_code(code)
    overrides = {**(overrides or {}), **bind_world(bindings, world)}
    if "world.env" in overrides:
        scenario = scenario or "external"
    if agent is None:
        yield from _check_world(scenario, overrides, bindings)
        return
    cls = load_object(agent) if isinstance(agent, str) else agent
    if isinstance(cls, type) and issubclass(cls, Learner | Transfer):
        if seat:
            raise BadInput(f"{cls.__name__} plays in every student's seat; omit --seat")
        yield from _check_component(
            cls, bind_by_object_name(bindings, agent), scenario, overrides, bindings
        )
        return
    cls = load_agent_class(cls)
    user_overrides = overrides
    if scenario is None:
        seat = seat or "navigator"
        scenario = _SCENARIO_BY_ROLE.get(seat) or _SCENARIO_BY_ROLE.get(get_role(seat))
        if scenario is None:
            raise BadInput(f"{seat!r} is not a seat or a role; name {', '.join(_SCENARIO_BY_ROLE)}")
        talk_settings = {"clock.talk_rounds": 1} if has_method(cls, "talk") else {}
        prediction_settings = {"prediction.candidates": [0.5]} if has_method(cls, "train") else {}
        has_teacher = dict(flatten_table(overrides)).get("minds.use") == "teacher"
        transfer_settings = {"transfer.method": "early"} if has_teacher else {}
        overrides = {**talk_settings, **prediction_settings, **transfer_settings, **overrides}
    two_seed_plan, one_seed_plan = _load_short_plans(scenario, overrides, bindings)
    seat = seat or get_role(two_seed_plan.seats[0])
    two_seed_plan, one_seed_plan = (
        seat_agents(plan, {seat: agent}, bindings) for plan in (two_seed_plan, one_seed_plan)
    )
    check_code(two_seed_plan, bindings)
    classes = {
        custom_seat: bindings[name].load()
        for custom_seat, name in get_agent_names(two_seed_plan).items()
    }
    config = ActorConfig.from_welcome(two_seed_plan.build_welcome(two_seed_plan.seats[0]))
    team = config.get_team()["seats"]
    if team[0] == min(classes) and len(team) > 2 and has_method(cls, "advise"):
        classes[team[-1]] = _AlwaysAskingStudent
    has_stub_student = _AlwaysAskingStudent in classes.values()
    _check_settings(scenario, overrides, user_overrides, {seat: agent}, bindings, has_stub_student)
    headline = f"{cls.__name__} plays legal moves as {seat} in {scenario}"
    rng_name = "self.rngs[lane]" if issubclass(cls, BatchAgent) else "self.rng"
    yield from _check_play(two_seed_plan, one_seed_plan, classes, bindings, headline, rng_name)


def _check_component(
    cls: type, name: str, scenario: str | None, user_overrides: Mapping[str, Any], code: Code
) -> Iterator[str]:
    """Check a Learner or a Transfer that `code` binds to `name`."""
    overrides: dict[str, Any] = {
        "learner.kind" if issubclass(cls, Learner) else "transfer.method": name
    }
    if issubclass(cls, Learner) and scenario is None:
        overrides["transfer.method"] = "ptl" if has_method(cls, "adopt") else "etl"
    if has_method(cls, "talk"):
        overrides["clock.talk_rounds"] = 1
    if has_method(cls, "mind"):
        overrides["minds.save"] = True
    scenario, overrides = scenario or "classic-conv", overrides | dict(user_overrides)
    two_seed_plan, one_seed_plan = (
        seat_agents(plan, (), code) for plan in _load_short_plans(scenario, overrides, code)
    )
    check_code(two_seed_plan, code)
    _check_settings(scenario, overrides, user_overrides, (), code, False)
    classes = {seat: code[agent].load() for seat, agent in get_agent_names(two_seed_plan).items()}
    headline = f"{cls.__name__} returns the right shapes and values in {scenario}"
    yield from _check_play(two_seed_plan, one_seed_plan, classes, code, headline, "self.rngs[lane]")


def _check_play(
    two_seed_plan: Plan,
    one_seed_plan: Plan,
    classes: Mapping[str, type],
    code: Code,
    headline: str,
    rng_name: str,
) -> Iterator[str]:
    """Check determinism, lane independence and resumption from a checkpoint.

    `headline` is the line for a run that raises no error. `rng_name` is the generator that the
    error messages recommend.
    """

    def play_plan(plan: Plan, with_restores: bool = False) -> list[int]:
        return compute_fingerprints(plan, classes, _CHECKPOINT_TICKS if with_restores else 0, code)

    expected = play_plan(two_seed_plan)
    yield f"ok: {headline}"
    if play_plan(two_seed_plan) != expected:
        raise AgentFault(
            f"the same seeds played differently twice; draw only from {rng_name}, "
            "and keep state on self, not in the class or the module"
        )
    yield "ok: the same seed plays the same way twice"
    if play_plan(one_seed_plan) != expected[1::2]:
        raise AgentFault(
            f"seed 1 played differently beside seed 0 than alone; draw only from {rng_name}, "
            "and share no state between seeds"
        )
    yield "ok: a seed plays the same way alone as beside another"
    if play_plan(two_seed_plan, with_restores=True) != expected:
        raise AgentFault(
            "it played differently after a checkpoint; have save() and load() cover all mutable "
            "state, and sort a set before iterating over it"
        )
    yield "ok: it resumes exactly from a checkpoint"


def _load_short_plans(scenario: str, overrides: Mapping[str, Any], code: Code) -> list[Plan]:
    """Return two short plans: one for seeds 0 and 1, and one for seed 1 only."""
    full_plan = load_plan(scenario, overrides, code)
    step_overrides = _SHORT_STEP_SETTINGS if full_plan.counts_steps else {}
    settings = {**GAMES[full_plan.game].smoke_test_overrides, **overrides, **step_overrides}
    return [load_plan(scenario, settings | {"seeds": seeds}, code) for seeds in ("0-1", "1")]


def _check_settings(
    scenario: str,
    overrides: Mapping[str, Any],
    user_overrides: Mapping[str, Any],
    agents: CodeOption,
    code: Code,
    has_stub_student: bool,
) -> None:
    """Raise BadInput for the user's settings that have no effect in a full-length run."""
    if scenario in load_built_in_scenarios() and user_overrides == select_world_override(overrides):
        return
    plan = load_plan(scenario, overrides, code)
    provenances = [replace(provenance, overrides=user_overrides) for provenance in plan.provenances]
    scenarios = seat_agents(plan, agents, code).scenarios
    check_effects(scenarios, provenances, code, has_unknown_actors=has_stub_student)


def _check_world(scenario: str | None, overrides: Mapping[str, Any], code: Code) -> Iterator[str]:
    two_seed_plan, one_seed_plan = (
        _load_short_plans(scenario, overrides, code) if scenario else (None, None)
    )
    if not (two_seed_plan and one_seed_plan and two_seed_plan.game == "external"):
        raise BadInput("give an agent to check, or a world as in --world FILE.py:NAME")
    two_seed_plan, one_seed_plan = (
        seat_agents(plan, (), code) for plan in (two_seed_plan, one_seed_plan)
    )
    check_code(two_seed_plan, code)
    _check_settings(str(scenario), overrides, overrides, (), code, False)
    lane_scenario = two_seed_plan.lanes[0].scenario
    env, facts = lane_scenario.world.env, lane_scenario.environment_info
    for team in facts.teams:
        byte_count = get_observation_dtype(team.observation).itemsize
        seats = ", ".join(team.seats)
        yield f"ok: {seats}: {team.actions} actions, observations of {byte_count:,} bytes"
    if not lane_scenario.has_success():
        yield 'note: scores are returns alone; for success, give info["is_success"]'
    classes = {seat: code[name].load() for seat, name in get_agent_names(two_seed_plan).items()}
    expected = compute_fingerprints(two_seed_plan, classes, 0, code)
    yield f"ok: {env} plays with the learner {lane_scenario.learner.kind}"
    remedy = "draw only from the generator that reset(seed=...) seeds"
    if not facts.repeats or compute_fingerprints(two_seed_plan, classes, 0, code) != expected:
        raise RunFailed(f"{env} does not repeat itself from a seed; {remedy}")
    yield "ok: the same seed plays the same way twice"
    if compute_fingerprints(one_seed_plan, classes, 0, code) != expected[1::2]:
        raise RunFailed(
            f"{env} played seed 1 differently beside seed 0 than alone; {remedy}, "
            "and keep state on self, not in the class or the module"
        )
    yield "ok: a seed plays the same way alone as beside another"
    if compute_fingerprints(two_seed_plan, classes, 4 * _CHECKPOINT_TICKS, code) != expected:
        raise RunFailed(f"{env} played differently after a checkpoint; {remedy}")
    yield "ok: it resumes exactly from a checkpoint"
    if facts.remembers:
        replayed = "those since its state was saved" if facts.restores else "all of them"
        yield f"note: an episode depends on those before it, so a resume replays {replayed}"
    if facts.draws_globally:
        yield "note: it draws from a global generator, which is seeded before every step"


def compute_fingerprints(
    plan: Plan, classes: Mapping[str, type], restore_every: int, code: Mapping[str, Binding] = {}
) -> list[int]:
    """Play `plan` without writing files, and return the fingerprint of each lane.

    `classes` maps seats to custom agents. Every `restore_every` ticks (0 for never), the clock and
    the seats with user code are rebuilt from their snapshots.
    """
    factories: dict[str, ActorFactory] = {
        seat: make_actor_factory(cls) for seat, cls in classes.items()
    }
    plan.code = load_bindings(select_required_code(plan, WORLD, code))
    clock = Clock(plan)
    sessions = {
        seat: ActorSession(
            factories.get(seat), load_bindings(select_required_code(plan, seat, code))
        )
        for seat in plan.seats
    }

    minds = {
        seat: seat_minds
        for seat, seat_minds in load_initial_minds(plan).items()
        if classes.get(seat) is not _AlwaysAskingStudent
    }
    welcomes = {seat: plan.build_welcome(seat, minds) for seat in sessions}
    user_seats = [
        seat for seat in sessions if seat in classes or select_required_code(plan, seat, code)
    ]
    for seat in sessions:
        sessions[seat].answer_control("welcome", welcomes[seat])
    while not clock.game.is_over():
        clock.play_tick(lambda round_: exchange_frames(sessions, round_))
        if restore_every and clock.tick % restore_every == 0:
            state, clock = clock.snapshot(), Clock(plan)
            clock.restore(unpackb(packb(state), use_list=False))
            for seat in user_seats:
                snapshot = sessions[seat].answer_control("snapshot")
                sessions[seat].answer_control("welcome", welcomes[seat] | {"state": snapshot})
    for seat in user_seats:
        saved_minds = sessions[seat].answer_control("finish")["minds"]
        if any(saved_minds):  # they must be loadable
            sessions[seat].answer_control("welcome", welcomes[seat] | {"minds": saved_minds})
    return clock.game.get_fingerprints().tolist()
