"""Measures a tick's CPU time in one process, where no socket latency hides the agents' cost."""

from collections.abc import Mapping
from functools import partial
from time import process_time
from typing import Any, NamedTuple

from agents.runtime.session import ActorSession
from deploy.local.in_process import exchange_frames
from world.scenarios.loading import load_plan
from world.simulation.clock import Clock
from world.storage.minds import load_initial_minds

# Its episodes are short and often won by chance, so every method is active from the start.
LAKE_SETTINGS = {
    "world.args.desc": ["SFF", "FHF", "FFG"],
    "episodes": 1_000_000,
    "evaluation.every": 0,
    "samples": 50,
}
NOTE = "These are CPU times in one process, on a 3 x 3 lake, early in learning."
_WARM_UP_TICKS = 10


class TickTime(NamedTuple):
    seconds_per_tick: float
    seconds_per_step: float  # of one agent in training


def measure_tick_time(
    settings: Mapping[str, Any],
    tick_count: int,
    time_limit: float,
    code: Mapping[str, Any] | None = None,
) -> TickTime:
    """Play the lake with `settings` for `tick_count` ticks, and return the mean CPU times.

    Stops early after `time_limit` seconds, once two ticks have been played. `code` maps the names
    in `settings` to user-defined classes.
    """
    plan = load_plan("lake", {**LAKE_SETTINGS, **settings})
    clock, minds = Clock(plan), load_initial_minds(plan)
    sessions = {seat: ActorSession(code=code) for seat in plan.seats}
    for seat, session in sessions.items():
        session.answer_control("welcome", plan.build_welcome(seat, minds))

    def play_ticks(max_ticks: int) -> TickTime:
        start_time, first_tick, initial_steps = (
            process_time(),
            clock.tick,
            clock.game.count_agent_steps(),
        )
        while clock.tick < first_tick + max_ticks and (
            clock.tick < first_tick + 2 or process_time() < start_time + time_limit
        ):
            clock.play_tick(partial(exchange_frames, sessions))
        seconds = process_time() - start_time
        step_count = max(clock.game.count_agent_steps() - initial_steps, 1)
        return TickTime(seconds / (clock.tick - first_tick), seconds / step_count)

    play_ticks(1)  # the setup
    play_ticks(_WARM_UP_TICKS)
    return play_ticks(tick_count)
