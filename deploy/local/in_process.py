"""Runs a world and all its actors in this process, for debuggers, tests and notebooks."""

import os
import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from time import monotonic, sleep
from typing import Any

from agents.actor import ActorFactory
from agents.runtime.session import ActorSession
from broker.errors import RunFailed
from broker.message import WORLD, Frame
from broker.process.event_logging import ENDED, log, record_events_to
from broker.process.signals import handle_stop_signals
from world.runs.run import Run
from world.scenarios.loading import load_plan
from world.simulation.clock import Replies, Round
from world.simulation.tick_scheduler import TickScheduler
from world.storage.run_directory import RunDirectory
from world.user_code.bindings import Binding
from world.user_code.requirements import (
    check_names_bound,
    get_agent_names,
    get_required_names,
    load_bindings,
)


def exchange_frames(sessions: Mapping[str, ActorSession], round_: Round) -> Replies:
    """Pass each seat its frame of `round_`, and return the replies by seat."""
    tick, round_number, cue, messages_by_seat, bodies = round_
    return {
        seat: sessions[seat].answer(Frame(0, tick, round_number, cue, messages, bodies.get(seat)))
        for seat, messages in messages_by_seat.items()
    }


def run_in_process(
    run_directory: RunDirectory,
    agents: Mapping[str, ActorFactory] | None = None,
    on_status: Callable[[dict[str, Any]], None] = lambda _: None,
    code: Mapping[str, Binding] | None = None,
) -> None:
    """Play the run in `run_directory` to its end. `code` binds the names in its scenario.

    `agents` maps seats to actor factories, which need no name in the scenario. Raises RunFailed or
    Interrupted. An exception raised by an actor propagates unchanged.
    """
    agents, code, plan = agents or {}, code or {}, load_plan(run_directory.scenario)
    names, sessions, actors = get_agent_names(plan), {}, {}
    bound_names = {*code, *(names[seat] for seat in agents if seat in names)}
    check_names_bound(plan, (WORLD, *plan.seats), bound_names)
    for seat in plan.seats:
        seat_code = {name: code[name] for name in get_required_names(plan, seat) & code.keys()}
        sessions[seat] = ActorSession(agents.get(seat), load_bindings(seat_code))
        is_custom = seat in agents or seat in names
        actors[seat] = {"host": socket.gethostname(), "pid": os.getpid(), "custom": is_custom}
    with run_directory.lock_exclusively(), ExitStack() as stack:
        run_directory.check_built_in_seats([seat for seat in agents if seat not in names])
        run = Run(run_directory, code)
        run.actors = actors
        stack.enter_context(
            record_events_to(
                run_directory.events, lambda: run_directory.get_event_context(WORLD, run.clock.tick)
            )
        )
        try:
            with handle_stop_signals(lambda: _request_stop(run)):
                _play_rounds(run, sessions, on_status)
        except RunFailed as error:
            run.finalize(error)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            log.error(ENDED, status="failed", reason=reason)
            run.close(reason)
            raise
        else:
            run.finalize(None)
        finally:
            run.close_files()


def _play_rounds(
    run: Run, sessions: Mapping[str, ActorSession], on_status: Callable[[dict[str, Any]], None]
) -> None:
    rounds, statuses = run.generate_rounds(), list[dict[str, Any]]()
    # Call `on_status` outside `rounds`, so that its errors are not attributed to the run.
    run.on_status = statuses.append
    pace = TickScheduler(run.plan.clock.tick_ms) if run.plan.clock.tick_ms else None
    on_status({})
    round_: Round | None = next(rounds)
    while round_:
        if pace:
            _sleep_until(run, pace.compute_due_time(round_, monotonic()))
        replies = exchange_frames(sessions, round_)
        try:
            round_ = rounds.send(replies)
        except StopIteration:
            round_ = None
        except OSError as error:  # from the run's files; an actor's OSError propagates
            raise RunFailed(run.describe_failure(error)) from None
        if statuses:
            on_status(statuses.pop())


def _sleep_until(run: Run, deadline: float) -> None:
    while not run.is_stopping and (remaining_seconds := deadline - monotonic()) > 0:
        sleep(min(remaining_seconds, 0.1))


def _request_stop(run: Run) -> None:
    """Stop `run` at the next tick boundary, or immediately if it is already stopping."""
    if run.is_stopping:
        raise KeyboardInterrupt
    run.is_stopping = True
