"""Round-trip times by seat and interval of ticks.

They are part of a checkpoint, so a tick played twice counts once. All intervals have one length,
which doubles whenever there would be more than `_MAX_INTERVALS`, so memory use is bounded.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from broker.message import Frame
from broker.network.latency_histogram import LatencyHistogram

# By the cue that carries a seat's observations: the name of the round trip that ends with its act.
ACT_ROUND_TRIPS = {"observe": "observe_act", "evaluate": "evaluate_act"}
ASK_ADVICE = "ask_advice"  # the student times it, and sends the seconds in the body of a reply
_MAX_SECONDS = 1e9  # rejects NaN, infinity and absurd durations, as a reply is untrusted
_MIN_INTERVAL_TICKS = 16
_MAX_INTERVALS = 64

type _Histograms = defaultdict[tuple[str, str], LatencyHistogram]  # by seat and round trip


class RoundTrips:
    def __init__(self, state: Any = (), tick: int = 0) -> None:
        """Start empty or, given a `snapshot`, continue from it. `tick` is the next to be played."""
        interval_ticks, entries = state or (_MIN_INTERVAL_TICKS, ())
        self._interval_ticks: int = interval_ticks
        self._load_entries(entries)
        self._started: dict[str, tuple[str, float]] = {}  # by seat: a round trip's name and time
        self.select_interval(max(tick, 0))

    def select_interval(self, tick: int) -> None:
        """Record into the interval that contains `tick`. Call again at tick `interval_stop`."""
        while tick >= self._interval_ticks * _MAX_INTERVALS:
            self._interval_ticks *= 2
            self._load_entries(self._list_entries())
        first_tick = tick - tick % self._interval_ticks
        self._histograms = self._intervals[first_tick]
        self.interval_stop: int = first_tick + self._interval_ticks

    def record_request(self, seat: str, cue: str, now: float) -> None:
        if cue in ACT_ROUND_TRIPS:
            self._started[seat] = ACT_ROUND_TRIPS[cue], now

    def record_reply(self, seat: str, reply: Frame, now: float) -> None:
        for message in reply.messages:
            if message.kind == "act" and seat in self._started:
                name, started_at = self._started.pop(seat)
                self._histograms[seat, name].add(now - started_at)
        if type(reply.body) is dict:
            seconds = reply.body.get(ASK_ADVICE)
            if type(seconds) is float and 0 <= seconds < _MAX_SECONDS:
                self._histograms[seat, ASK_ADVICE].add(seconds)

    def summarize(self, seat: str) -> dict[str, dict[str, float]]:
        """Return the count and the quantiles of each round trip that `seat` has made."""
        totals = defaultdict[str, LatencyHistogram](LatencyHistogram)
        for histograms in self._intervals.values():
            for (owner, name), histogram in histograms.items():
                if owner == seat:
                    totals[name].bins.update(histogram.bins)
        return {name: totals[name].compute_quantiles() for name in sorted(totals)}

    def iter_interval_rows(self, tick_count: int) -> Iterator[dict[str, Any]]:
        """Yield the rows of latency.parquet, for a run that has completed `tick_count` ticks."""
        for first_tick, histograms in sorted(self._intervals.items()):
            last_tick = max(min(first_tick + self._interval_ticks, tick_count) - 1, first_tick)
            for (seat, name), histogram in sorted(histograms.items()):
                row = {"seat": seat, "round_trip": name, **histogram.compute_quantiles()}
                yield row | {"first_tick": first_tick, "last_tick": last_tick}

    def snapshot(self) -> Any:
        return self._interval_ticks, self._list_entries()

    def _list_entries(self) -> list[Any]:
        return [
            (first_tick, seat, name, [*histogram.bins], [*histogram.bins.values()])
            for first_tick, histograms in self._intervals.items()
            for (seat, name), histogram in histograms.items()
        ]

    def _load_entries(self, entries: Any) -> None:
        """Replace all histograms by `entries`, merging those that fall in one interval."""
        self._intervals = defaultdict[int, _Histograms](lambda: defaultdict(LatencyHistogram))
        for tick, seat, name, indices, counts in entries:
            histogram = self._intervals[tick - tick % self._interval_ticks][seat, name]
            histogram.bins.update(dict(zip(indices, counts, strict=True)))
