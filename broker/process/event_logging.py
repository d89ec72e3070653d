"""Structured event logging with structlog, to stderr and to a run's events.jsonl.

`log` is configured separately, so a program that imports Memefield keeps its structlog settings.
"""

import json
import socket
import sys
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import structlog

from broker.errors import replace_unprintable

type Event = dict[str, Any]
type Sink = Callable[[Event], None]

ENDED = "ended"  # never printed, as a command prints its own last line
MAX_EVENT_BYTES = 2**14  # of the JSON of an event that an actor sends its world
_LEVELS = ("debug", "info", "warning", "error", "critical")
_add_timestamp: Any = structlog.processors.TimeStamper(fmt="iso", key="time")
_STANDARD_KEYS = ("time", "level", "event", "run", "host", "process", "seat", "tick", "reason")


def is_warning(event: Event) -> bool:
    return event["level"] not in ("debug", "info") and event["event"] != ENDED


def show_warning(event: Event) -> None:
    if is_warning(event):
        _print_line(f"{event['level']}: {_format_event(event)}")


def show_event(event: Event) -> None:
    if event["level"] == "info" and event["event"] != ENDED:
        _print_line(_format_event(event))
    show_warning(event)


def _print_line(line: str) -> None:
    with suppress(OSError):  # a closed terminal or pipe must not end the run
        print(line, file=sys.stderr)


def _format_event(event: Event) -> str:
    parts = [f"{event['event']}: {event['reason']}" if "reason" in event else event["event"]]
    parts += [f"{key}={value}" for key, value in event.items() if key not in _STANDARD_KEYS]
    seat, tick = str(event.get("seat", "")), event.get("tick", -1)
    location = [] if seat in parts[0] else [seat]
    if tick != -1:
        location.append(f"tick {tick}")
    if location:
        parts.append(f"({', '.join(location)})")
    return replace_unprintable(" ".join(parts))


def create_file_sink(path: Path) -> Sink:
    """Return a sink that appends each event to `path` as a line of JSON.

    A line is a single write, so a world and its launcher can share the file.
    """

    def append_event(event: Event) -> None:
        with suppress(OSError), path.open("ab") as file:  # the event may be that the disk is full
            file.write(json.dumps(event).encode() + b"\n")

    return append_event


@dataclass
class Recorder:
    """Adds the host and the fields from `context` to each event, and passes it to `sinks`."""

    sinks: list[Sink] = field(default_factory=lambda: [show_warning])
    context: Callable[[], Event] = dict  # called per event, so it adds no work to a tick

    def record(self, event: Event) -> None:
        event = {"host": socket.gethostname()} | self.context() | event
        event = {key: event[key] for key in _STANDARD_KEYS if key in event} | event
        for sink in self.sinks:
            sink(event)


_PROCESS_RECORDER = Recorder()
_current_recorder: ContextVar[Recorder] = ContextVar("recorder")


def get_recorder() -> Recorder:
    return _current_recorder.get(_PROCESS_RECORDER)


@contextmanager
def record_events_to(path: Path, context: Callable[[], Event]) -> Iterator[None]:
    """Record this thread's events in `path`. Other threads may record other runs."""
    token = _current_recorder.set(Recorder([show_warning, create_file_sink(path)], context))
    try:
        yield
    finally:
        _current_recorder.reset(token)


def record_peer_event(text: object, trusted_fields: Event) -> None:
    """Record an actor's event from its JSON `text`, or ignore it if it is invalid.

    `trusted_fields` override the values that the actor sent.
    """
    with suppress(ValueError, RecursionError):
        event = json.loads(text, parse_constant=str) if isinstance(text, str) else None
        if isinstance(event, dict) and len(str(text)) <= MAX_EVENT_BYTES:
            level = event.get("level") if event.get("level") in _LEVELS else "info"
            checked_fields = {"level": level, "event": str(event.get("event", ""))}
            event.pop("run", None)
            get_recorder().record(
                _add_timestamp(None, "", {}) | event | checked_fields | trusted_fields
            )


def _record_and_drop(_: Any, __: str, event: MutableMapping[str, Any]) -> NoReturn:
    """Pass `event` to the current recorder. This is the last structlog processor."""
    json_event = json.loads(json.dumps(event, default=str), parse_constant=str)
    get_recorder().record(json_event | {"event": str(json_event.get("event", ""))})
    raise structlog.DropEvent


_STRUCTLOG_CONFIG: dict[str, Any] = {
    "processors": [
        structlog.processors.add_log_level,
        _add_timestamp,
        structlog.processors.format_exc_info,
        _record_and_drop,
    ],
    "wrapper_class": structlog.make_filtering_bound_logger(0),
}
log = structlog.wrap_logger(None, **_STRUCTLOG_CONFIG)


def configure_events(quiet: bool = False) -> None:
    """Configure logging for a process that serves a single run, including user code's events.

    If `quiet`, only warnings and errors are printed.
    """
    structlog.configure(**_STRUCTLOG_CONFIG)
    _PROCESS_RECORDER.sinks = [show_warning if quiet else show_event]
