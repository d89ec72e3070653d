"""A paced run in which a script, and not the wall clock, decides which replies are late."""

from contextlib import suppress

from agents.runtime.factory import create_built_in_actor
from agents.runtime.session import ActorSession
from deploy.local.in_process import exchange_frames
from world.runs.run import Run
from world.scenarios.loading import load_plan
from world.simulation.clock import MISSED, OVERDUE
from world.storage.run_directory import RunDirectory


def play_paced(scenario, settings, path, is_late):
    """Return the run directory. A reply for which `is_late(seat, round)` arrives a tick later."""
    plan = load_plan(scenario, settings | {"clock.deadline_ms": 5.0})
    run_directory = RunDirectory.create(plan, path, "all")
    run, late_replies = Run(run_directory), {}
    run.actors = {seat: {"custom": False} for seat in plan.seats}
    sessions, rounds = (
        {seat: ActorSession(create_built_in_actor) for seat in plan.seats},
        run.generate_rounds(),
    )
    with suppress(StopIteration):
        round_ = next(rounds)
        while True:
            replies = exchange_frames(sessions, round_)
            if round_.cue == OVERDUE:
                replies, late_replies = late_replies, {}
            elif min(round_.tick, round_.number) >= 0:
                for seat in [seat for seat in replies if is_late(seat, round_)]:
                    late_replies[seat], replies[seat] = replies[seat], MISSED
            round_ = rounds.send(replies)
    run.finalize(None)
    return run_directory
