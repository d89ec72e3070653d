"""A live terminal dashboard of a run. It reads only status.json, so it never blocks the world."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.bar import Bar
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from broker.errors import BadInput, check_format
from memefield.console.formatting import (
    build_terminal_table,
    create_plain_console,
    escape_control_characters,
)
from memefield.replays.games.interface import get_renderer
from memefield.replays.rendering.text import format_board
from memefield.replays.shapes import Picture
from world.storage.run_directory import RunDirectory

_REFRESH_SECONDS = 0.25
_WINDOW_SIZE = 12  # the number of statuses over which rates are averaged
_STALE_STATUS_SECONDS = 3
_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
_CURVE_POINTS = 40


class Dashboard:
    def __init__(self) -> None:
        self._statuses: deque[dict[str, Any]] = deque(maxlen=_WINDOW_SIZE)
        self._curve: dict[int, list[float]] = {}  # progress bin -> [success sum, count]

    def add_status(self, status: dict[str, Any]) -> None:
        if self._statuses and status["time"] == self._statuses[-1]["time"]:
            return
        if self._statuses and status["tick"] < self._statuses[-1]["tick"]:  # rolled back
            self._statuses.clear()
        self._statuses.append(status)
        if status["success"] is not None:
            point = self._curve.setdefault(int(status["progress"] * (_CURVE_POINTS - 1)), [0, 0])
            point[:] = point[0] + status["success"], point[1] + 1

    def render_view(self, title: str, now: float) -> RenderableType:
        if not self._statuses:
            return Text(f"{title}: waiting for the world to start")
        status = self._statuses[-1]
        if status["tick"] <= 0:
            return Group(Text(f"{title}: setting up", "bold"), *self._render_warnings(now))
        rate = self._compute_rate(lambda sample: sample["agent_steps"])
        heading = f"{title}  tick {status['tick']:,}  {status['progress']:.0%} done"
        body = Table.grid(padding=(0, 3))
        body.add_row(self._render_board(status.get("picture") or {}), self._render_messages())
        return Group(
            Text.assemble((heading, "bold"), f"  {rate:,.0f} agent-steps a second"),
            Bar(1, 0, status["progress"], width=60, color="cyan", bgcolor="grey23"),
            self._render_success(),
            *self._render_warnings(now),
            Text(),
            body,
            self._render_slowest_seats(),
        )

    def _compute_rate(self, get_counter: Callable[[dict[str, Any]], float]) -> float:
        """Return the rate per second of the counter that `get_counter` reads from a status."""
        first, last = self._statuses[0], self._statuses[-1]
        if first is last:  # one status gives only the mean since the start
            return get_counter(last) / last["wall_seconds"] if last["wall_seconds"] else 0.0
        return (get_counter(last) - get_counter(first)) / (last["time"] - first["time"])

    def _render_success(self) -> Text:
        success_rates = [
            sample["success"] for sample in self._statuses if sample["success"] is not None
        ]
        returns = [
            sample["return"] for sample in self._statuses if sample.get("return") is not None
        ]
        if returns and not success_rates:
            return Text(f"return {sum(returns) / len(returns):.4g}")
        if not success_rates:
            return Text("success: no episode has ended yet")
        means = (total / count for _, (total, count) in sorted(self._curve.items()))
        curve = "".join(_SPARKLINE_BARS[round(mean * (len(_SPARKLINE_BARS) - 1))] for mean in means)
        return Text.assemble(
            f"success {sum(success_rates) / len(success_rates):.0%}  ", (curve, "green")
        )

    def _render_warnings(self, now: float) -> list[Text]:
        status = self._statuses[-1]
        reasons = {loss["seat"]: loss["reason"] for loss in status.get("losses", ())}
        lost_seats = [seat for seat in status.get("empty", ()) if seat in reasons]
        warnings = [f"lost: {seat} {reasons[seat]}" for seat in lost_seats]
        if waiting := status.get("waiting_for"):
            warnings.append(f"waiting for {', '.join(waiting)}")
        if (age_seconds := now - status["time"]) > _STALE_STATUS_SECONDS:
            warnings.append(f"no word from the world for {age_seconds:,.0f} s")
        return [Text(escape_control_characters(warning), "bold yellow") for warning in warnings]

    def _render_board(self, picture: Picture) -> RenderableType:
        location = [f"{name} {picture[name]:,}" for name in ("stage", "episode") if name in picture]
        renderer = get_renderer(picture)
        lines = picture.get("lines") or ["this game has no board to show"]
        board = (
            format_board(renderer, picture)
            if renderer
            else Text("\n".join(map(escape_control_characters, lines)))
        )
        return Group(Text(", ".join(["lane 0", *location]), "dim"), board)

    def _render_messages(self) -> Table:
        def compute_byte_rate(kind: str) -> int:
            return round(
                self._compute_rate(lambda sample: sample["messages"].get(kind, {}).get("bytes", 0))
            )

        kinds = self._statuses[-1]["messages"].items()
        rows = ((kind, totals["count"], compute_byte_rate(kind)) for kind, totals in kinds)
        return build_terminal_table(["kind"], ["messages", "bytes a second"], rows)

    def _render_slowest_seats(self) -> Text:
        """Return the share of time that the world spent waiting for each of the slowest seats."""

        def compute_wait_share(seat: str) -> float:
            return self._compute_rate(lambda sample: sample.get("seconds", {}).get(seat, 0.0))

        seats = sorted(self._statuses[-1].get("seconds", ()), key=compute_wait_share, reverse=True)
        shares = ", ".join(f"{seat} {min(compute_wait_share(seat), 1):.0%}" for seat in seats[:3])
        return Text(f"\nwaited for longest: {shares}" if seats else "")


def watch_run(path: Path) -> None:
    """Show the dashboard until the run ends. If stdout is not a terminal, print it once."""
    run_directory, console, dashboard = RunDirectory(path), create_plain_console(), Dashboard()
    if not run_directory.scenario.is_file():
        raise BadInput(f"{path} is not a run directory: it has no {run_directory.scenario.name}")

    def render_latest_view() -> RenderableType:
        if status := run_directory.read_status():
            check_format(status.get("format"), run_directory.status)
            dashboard.add_status(status)
        return dashboard.render_view(escape_control_characters(path.resolve().name), time.time())

    if not _has_ended(run_directory):
        if not console.is_terminal:
            console.print(render_latest_view())
            return
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while not _has_ended(run_directory):
                live.update(render_latest_view(), refresh=True)
                time.sleep(_REFRESH_SECONDS)
    _print_final_status(run_directory, console)


def _has_ended(run_directory: RunDirectory) -> bool:
    """Return whether the summary is at least as new as the status file.

    Its existence is not enough, because a resumed run still has its old summary.
    """
    try:
        return run_directory.summary.stat().st_mtime_ns >= run_directory.status.stat().st_mtime_ns
    except FileNotFoundError:
        return run_directory.summary.exists()


def _print_final_status(run_directory: RunDirectory, console: Console) -> None:
    summary = run_directory.read_summary()
    if summary["status"] == "complete":
        from memefield.console.run_summary import print_run_summary

        print_run_summary(run_directory)
    else:
        reason = summary.get("error") or f"at tick {summary['ticks']:,}"
        console.print(
            escape_control_characters(
                f"{summary['status']} {reason}; {run_directory.format_resume_hint()}"
            )
        )
