"""The learner's count of steps and batches. If self-paced, it also sets phi and ends stages."""

import numpy as np

from agents.actor import ActorConfig
from agents.core.component import build_records
from broker.jit.counter_rng import mix_hash
from broker.jit.decorators import Record, kernel
from broker.protocol.row_keys import find_lane_span
from world.attack.rows import MIN_STAGE_CAPACITY, MOVE_ON, POINTS_PER_CELL
from world.attack.rules import compute_batch_limit
from world.attack.settings import CurriculumSettings

_COUNT_DECAY = 0.9  # per batch, of the counts that determine phi
_INITIAL_COUNTS = {
    **dict.fromkeys(("step", "batch", "limit", "batches_done"), 0),
    **dict.fromkeys(("batch_games", "batch_losses", "window_games", "window_losses"), 0),
    **dict.fromkeys(("phi", "recent_games", "recent_losses", "last_win_rate"), 0.0),
}


def create_schedules(config: ActorConfig) -> np.ndarray:
    curricula = config.parse_settings(CurriculumSettings, "curriculum")
    capacity = max(MIN_STAGE_CAPACITY, *(len(settings["stages"]) for settings in config.settings))

    def get_fields(lane: int) -> dict[str, object]:
        settings, curriculum = config.settings[lane], curricula[lane]
        stages = (settings["stages"] + settings["stages"][-1:] * capacity)[:capacity]
        return _INITIAL_COUNTS | {
            "stage": -1,
            "stage_count": len(settings["stages"]),
            "boards": settings["boards"],
            "batch_ticks": settings["samples"] // settings["boards"],
            "budget": settings["budget"],
            "window": curriculum.window,
            "least_gain": curriculum.least_gain,
            "similar_beyond": (curriculum.similar_beyond * POINTS_PER_CELL) ** 2,
            "planned_batches": [stage["batches"] for stage in stages],
            "planned_phi": [float(stage["phi"]) for stage in stages],
        }

    return build_records(range(len(curricula)), get_fields)


@kernel
def update_schedules(
    schedules: np.ndarray, lanes: np.ndarray, steps: np.ndarray, transitions: np.ndarray
) -> None:
    """Draws are counted from the stage's start, so that no stage depends on earlier ones."""
    for row in transitions:
        schedules[row.lane].batch_games += row.terminated
        schedules[row.lane].batch_losses += row.terminated and not row.success
    stop = 0
    while stop < len(steps):
        start, stop = find_lane_span(steps, stop, steps[stop].lane)
        schedule = schedules[steps[start].lane]
        if schedule.stage != steps[start].stage:
            begin_stage(schedule, steps[start].stage)
        key = mix_hash(steps[start].key, schedule.stage)
        progress = min(schedule.batch / max(schedule.limit, 1), 1.0)
        for step in steps[start:stop]:
            step.key, step.draw = key, schedule.step * schedule.boards + step.board
            step.progress = progress
            step.episode = lanes[step.lane].episode = schedule.step // schedule.batch_ticks


@kernel
def begin_stage(schedule: Record, stage: int) -> None:
    schedule.stage, schedule.phi = stage, schedule.planned_phi[stage]
    schedule.limit = schedule.planned_batches[stage]
    schedule.step = schedule.batch = schedule.batch_games = schedule.batch_losses = 0
    schedule.window_games = schedule.window_losses = 0
    schedule.recent_losses, schedule.recent_games, schedule.last_win_rate = 0.0, 0.0, -1.0
    if schedule.budget:
        schedule.limit = compute_batch_limit(
            schedule.budget - schedule.batches_done, schedule.stage_count - stage
        )
        schedule.phi = 1.0 if stage else 0.0


@kernel
def finish_tick(schedules: np.ndarray, acts: np.ndarray) -> None:
    """Count the step, and add MOVE_ON to the actions of a lane that ends its stage."""
    stop = 0
    while stop < len(acts):
        start, stop = find_lane_span(acts, stop, acts[stop].lane)
        schedule = schedules[acts[start].lane]
        if schedule.step and schedule.step % schedule.batch_ticks == 0 and finish_batch(schedule):
            for act in acts[start:stop]:
                act.action += MOVE_ON
        schedule.step += 1


@kernel
def finish_batch(schedule: Record) -> bool:
    """Count a finished batch, and return whether a self-paced lane ends its stage.

    Its phi is its recent loss rate. The stage ends once its win rate plateaus above 0.5.
    """
    games, losses = schedule.batch_games, schedule.batch_losses
    schedule.batch_games = schedule.batch_losses = 0
    schedule.batch += 1
    schedule.batches_done += 1
    if not schedule.budget:
        return False
    schedule.recent_games = _COUNT_DECAY * schedule.recent_games + games
    schedule.recent_losses = _COUNT_DECAY * schedule.recent_losses + losses
    if schedule.stage and schedule.recent_games:
        schedule.phi = schedule.recent_losses / schedule.recent_games
    schedule.window_games += games
    schedule.window_losses += losses
    if schedule.batch % schedule.window:
        return False
    win_rate = (schedule.window_games - schedule.window_losses) / max(schedule.window_games, 1)
    has_plateaued = 0.5 < win_rate < schedule.last_win_rate + schedule.least_gain
    schedule.last_win_rate, schedule.window_games, schedule.window_losses = win_rate, 0, 0
    return has_plateaued and schedule.stage + 1 < schedule.stage_count
