"""The student's record of each lane, which its components share."""

from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.component import build_records
from agents.core.outbox import UNLIMITED
from world.learners import ExplorationSettings
from world.transfer import TransferSettings

# `paused`: the ticks for which the lane has been evaluated. `taken`, `given`: pieces of advice.
_COUNTERS = ("stage", "episode", "paused", "evaluation_steps", "taken", "given")


def create_lane_records(config: ActorConfig) -> np.ndarray:
    explorations = config.parse_settings(ExplorationSettings, "exploration")
    transfers = config.parse_settings(TransferSettings, "transfer")
    keys, is_frozen = config.make_stream_keys(), config.mask_mind_use("evaluate")

    def get_fields(lane: int) -> dict[str, Any]:
        exploration, transfer = explorations[lane], transfers[lane]
        return dict.fromkeys(_COUNTERS, 0) | {
            "key": keys[lane],
            "stage_length": get_stage_length(config, lane, 0),
            "first_episode": transfer.first_episode,
            "first_taught_episode": config.settings[lane].get("first_taught_episode", 0),
            "budget": UNLIMITED if transfer.budget < 0 else transfer.budget,
            "epsilon": exploration.floor if is_frozen[lane] else exploration.start,
            "decay": exploration.decay,
            "floor": exploration.floor,
            "decay_steps": exploration.steps,
            "stage_start_tick": 0,
            "has_success": True,
            "bridges_gaps": False,
            "tick": -1,  # of this seat's latest step, excluding `paused` ticks
        }

    return build_records(range(len(keys)), get_fields)


def get_stage_length(config: ActorConfig, lane: int, stage: int) -> int:
    return max(config.settings[lane]["stages"][stage].get("episodes", 1), 1)
