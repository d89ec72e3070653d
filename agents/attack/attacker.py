"""The attacker: it moves towards the learner, or with probability `wander` at random."""

from collections.abc import Sequence

import numpy as np

from agents.actor import Actor, ActorConfig
from broker.jit.counter_rng import draw_unit_float
from broker.jit.decorators import kernel
from broker.message import ACT, WORLD, Message, create_empty_rows
from world.attack.rows import ATTACKER_OBSERVE
from world.attack.rules import select_attacker_action

_LANE = np.dtype([("key", "i8"), ("stage", "i8"), ("moves", "i8"), ("wander", "f8")])


class Attacker(Actor):
    def __init__(self, config: ActorConfig) -> None:
        self._seat = config.seat
        self._lanes = np.zeros(len(config.seeds), _LANE)
        self._lanes["key"] = config.make_stream_keys()
        stages_by_lane = [settings["stages"] for settings in config.settings]
        self._wanders = np.zeros((len(stages_by_lane), max(map(len, stages_by_lane))))
        for wanders, stages in zip(self._wanders, stages_by_lane, strict=True):
            wanders[: len(stages)] = [stage["wander"] for stage in stages]
        self._lanes["wander"] = self._wanders[:, 0]
        self._evaluation_lanes = self._lanes.copy()  # with a separate random stream
        self._evaluation_lanes["key"] = config.make_stream_keys("evaluation")
        self._acts = np.zeros(sum(settings["boards"] for settings in config.settings), ACT)
        _select_actions(self._lanes, self._wanders, create_empty_rows(ATTACKER_OBSERVE), self._acts)

    def handle(self, cue: str, tick: int, messages: Sequence[Message]) -> list[Message]:
        if not messages or messages[-1].kind != "observe":
            return []
        rows = messages[-1].rows(ATTACKER_OBSERVE)
        lanes = self._evaluation_lanes if cue == "evaluate" else self._lanes
        _select_actions(lanes, self._wanders, rows, self._acts)
        return [Message.of("act", self._seat, WORLD, self._acts[: len(rows)])]

    def arrays(self) -> dict[str, np.ndarray]:
        """Stored checkpoints hold these keys."""
        return {"lanes": self._lanes, "trials": self._evaluation_lanes}


@kernel
def _select_actions(
    lanes: np.ndarray, wanders: np.ndarray, rows: np.ndarray, acts: np.ndarray
) -> None:
    """Draws are counted from the stage's start, so that no stage depends on earlier ones."""
    for index, row in enumerate(rows):
        lane, act = lanes[row.lane], acts[index]
        if lane.stage != row.stage:
            lane.stage, lane.moves, lane.wander = row.stage, 0, wanders[row.lane, row.stage]
        lane.moves += 1
        draw = draw_unit_float(lane.key, lane.stage, lane.moves)
        act.lane, act.board = row.lane, row.board
        act.action = select_attacker_action(
            row.x, row.y, row.learner_x, row.learner_y, lane.wander, draw
        )
