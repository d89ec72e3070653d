"""The Game implementation of the minefield, which wraps the step kernels in messages."""

from typing import Any

import numpy as np

from broker.errors import IllegalAction
from broker.filesystem.storage import pack_arrays, unpack_arrays
from broker.jit.counter_rng import derive_stream_key
from broker.jit.decorators import specialize_kernel
from broker.message import ACT, WORLD, Message, create_empty_rows
from world.config.plan import Plan
from world.game import Game
from world.games import EVADERS, PURSUERS
from world.minefield import step_kernels
from world.minefield.board import create_boards
from world.minefield.rows import EVENTS, FIRST, KINDS, MOVING, OBSERVE, SWITCH

_UNKNOWN_COUNT = -(2**62)  # stays negative, whatever a run adds to it


class Minefield(Game):
    kinds = KINDS
    result_type = step_kernels.RESULT

    def __init__(self, plan: Plan) -> None:
        self.result_names = {"seat": plan.sides[0], "outcome": EVENTS}
        self._sides = plan.sides
        self._side_and_index = {
            seat: (side, index)
            for side, seats in enumerate(plan.sides)
            for index, seat in enumerate(seats)
        }
        self._boards = boards = create_boards(plan.lanes)
        self._buffers = step_kernels.allocate_buffers(boards)
        self._predator_rows = step_kernels.allocate_predator_rows(boards)
        self._predator_counts = np.zeros(len(self._predator_rows), np.int64)
        self._placement_count = 0
        super().__init__(boards.lanes)
        self.paused, self._keys = boards.paused, boards.lanes["key"].copy()
        self._stage_indices, self._stage_counts = boards.lanes["stage"], boards.lanes["stages"]
        self._last_stage_index = np.arange(len(plan.lanes)), self._stage_counts - 1
        if plan.trials:
            boards.stages["episodes"][self._last_stage_index] = [
                scenario.evaluation.episodes for scenario, _ in plan.lanes
            ]
            self._stage_indices[:] = self._stage_counts
        self.episodes = self._buffers.episodes
        # 0 for never. In an evaluation, a predator keeps the policy that it has in training.
        switch_episodes = [scenario.predator.switch_episode for scenario, _ in plan.lanes]
        self._switch_episodes = np.array(switch_episodes)
        self._has_switch = any(switch_episodes) and not plan.trials
        self._load_kernels()

    def _load_kernels(self) -> None:
        boards = self._boards
        self._navigator_kernel = specialize_kernel(
            step_kernels.observe_navigators, boards, self._buffers, 0
        )
        self._predator_kernel = specialize_kernel(
            step_kernels.observe_predators, boards, self._predator_rows, self._predator_counts
        )
        self._action_kernel = specialize_kernel(
            step_kernels.take_actions, boards, EVADERS, 0, create_empty_rows(ACT), False
        )
        self._move_kernel = specialize_kernel(step_kernels.move_side, boards, EVADERS)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the compiled kernels, which cannot be pickled, so that an environment can be."""
        return vars(self) | dict.fromkeys(
            ("_navigator_kernel", "_predator_kernel", "_action_kernel", "_move_kernel")
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._load_kernels()

    def observe(self, side: int, tick: int) -> tuple[dict[str, list[Message]], set[str]]:
        return self._observe_navigators(tick) if side == EVADERS else self._observe_predators()

    def _observe_navigators(self, tick: int) -> tuple[dict[str, list[Message]], set[str]]:
        buffers = self._buffers
        self._placement_count, result_count = self._navigator_kernel(self._boards, buffers, tick)
        if result_count:
            self._results += buffers.results[:result_count].tobytes()
        messages_by_seat, pending_seats = {}, set()
        for index, (row_count, pose_count, act_count) in enumerate(buffers.counts.tolist()):
            seat = self._sides[EVADERS][index]
            if row_count:
                messages_by_seat[seat] = [
                    Message.of("observe", WORLD, seat, buffers.rows[index, :row_count])
                ]
            if pose_count:
                messages_by_seat[seat].append(
                    Message.of("nearby", WORLD, seat, buffers.poses[index, :pose_count])
                )
            if act_count:
                pending_seats.add(seat)
        return messages_by_seat, pending_seats

    def _observe_predators(self) -> tuple[dict[str, list[Message]], set[str]]:
        seats, rows, counts = self._sides[PURSUERS], self._predator_rows, self._predator_counts
        if not seats:
            return {}, set()
        self._predator_kernel(self._boards, rows, counts)
        messages_by_seat = {
            seats[index]: [Message.of("observe", WORLD, seats[index], rows[index, :count])]
            for index, count in enumerate(counts.tolist())
            if count
        }
        if self._has_switch:
            self._add_switch_messages(messages_by_seat)
        return messages_by_seat, set(messages_by_seat)

    def _add_switch_messages(self, messages_by_seat: dict[str, list[Message]]) -> None:
        """Send `switch` as each later mission begins, since a paced clock may skip a seat once."""
        has_switched = (self._switch_episodes > 0) & (self._stage_indices == self._stage_counts - 1)
        has_switched &= self._boards.lanes["episode"] >= self._switch_episodes
        for seat, messages in messages_by_seat.items() if has_switched.any() else ():
            index = self._side_and_index[seat][1]
            rows = self._predator_rows[index, : self._predator_counts[index]]
            rows = rows[(rows["event"] == FIRST) & has_switched[rows["lane"]]]
            if len(rows):
                switches = rows[["lane", "board"]].astype(SWITCH)
                messages.insert(0, Message.of("switch", WORLD, seat, switches))

    def take(self, seat: str, act: Message | None) -> None:
        acts = create_empty_rows(ACT) if act is None else act.rows(ACT)
        lane = self._action_kernel(self._boards, *self._side_and_index[seat], acts, act is None)
        if lane >= 0:
            raise IllegalAction(seat, lane)

    def find_due_lanes(self, seat: str, observe: Message) -> np.ndarray:
        if self._side_and_index[seat][0] == PURSUERS:
            return observe.get_row_lanes()
        return observe.get_row_lanes()[observe.rows(OBSERVE)["event"] <= MOVING]

    def move(self, side: int) -> None:
        self._move_kernel(self._boards, side)

    def build_notes(self) -> list[Message]:
        if not self._placement_count:
            return []
        return [
            Message.of("placement", WORLD, WORLD, self._buffers.placements[: self._placement_count])
        ]

    def finished(self) -> bool:
        return self._stage_indices.tobytes() == self._stage_counts.tobytes()

    def idle(self) -> np.ndarray:
        return self._stage_indices == self._stage_counts

    def completed(self) -> np.ndarray:
        completed_counts = self._boards.lanes["episode"] * (
            self._stage_indices == self._last_stage_index[1]
        )
        return np.where(
            self.idle(), self._boards.stages["episodes"][self._last_stage_index], completed_counts
        )

    def begin_trial(self, lane: int, number: int) -> None:
        state = self._boards.lanes[lane]
        state["key"] = derive_stream_key(int(self._keys[lane]), number)
        state["stage"], state["episode"] = state["stages"] - 1, -1

    def progress(self) -> float:
        planned_episodes = self._boards.stages["episodes"].sum(axis=1)
        return 1.0 if self.finished() else float((self.episodes.clip(0) / planned_episodes).mean())

    def report_seats(self, lane: int) -> dict[str, dict[str, float]]:
        scores = zip(self._sides[PURSUERS], self._boards.scores[lane].tolist(), strict=True)
        return {
            seat: {"captures": captures, "captures_per_mission": captures / missions}
            for seat, (captures, missions) in scores
            if missions > 0
        }

    def restore(self, state: bytes) -> None:
        """A checkpoint of format 2 has no `scores`, so a run that resumes from one reports none."""
        unknown_scores = np.full_like(self._boards.scores, _UNKNOWN_COUNT)
        super().restore(pack_arrays({"scores": unknown_scores} | unpack_arrays(state)))

    def describe_board(self, lane: int) -> dict[str, Any]:
        boards, state = self._boards, self._boards.lanes[lane]
        task = boards.stages[lane, min(state["stage"], state["stages"] - 1)]
        size, pose_fields = int(task["size"]), ["x", "y", "heading"]
        navigators = boards.navigators[lane, : task["navigators"]]
        return {
            "game": "minefield",
            "stage": int(state["stage"]),
            "episode": int(state["episode"]),
            "size": size,
            "target": state[["target_x", "target_y"]].tolist(),
            "mines": np.argwhere(boards.mines[lane, :size, :size]).tolist(),
            "navigators": navigators[navigators["event"] <= MOVING][pose_fields].tolist(),
            "predators": boards.predators[lane, : task["predators"]][pose_fields].tolist(),
        }

    def arrays(self) -> dict[str, np.ndarray]:
        return self._boards._asdict() | {"episodes": self.episodes}
