"""Computes when each tick may begin, for a world that runs in real time (`clock.tick_ms`)."""

from math import inf

from world.simulation.clock import Round


class TickScheduler:
    def __init__(self, tick_ms: float) -> None:
        self._tick_seconds = tick_ms / 1000
        self._tick = -1
        self._due_time = -inf

    def compute_due_time(self, round_: Round, now: float) -> float:
        """Return the earliest time for `round_`. Later ticks do not speed up after a slow one."""
        if round_.number >= 0 and round_.tick > self._tick:
            self._due_time = max(
                self._due_time + self._tick_seconds * (round_.tick - self._tick), now
            )
            self._tick = round_.tick
        return self._due_time
