"""The events that a world server sends its launcher, each as a line of JSON on a pipe."""

import json
import os
from collections.abc import AsyncIterable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from broker.errors import BadInput, IncompleteRun, Interrupted, RunFailed, explain_disk_full


@dataclass
class ServerListening:
    """The ticket has been written, so actors can connect."""


@dataclass
class ActorSeated:
    seat: str
    launch: str  # the id that the launcher gave this actor process, or "" if its hello has none


@dataclass
class ActorLost:
    seat: str
    launch: str  # as in ActorSeated
    reason: str
    # True if the actor disconnected or timed out, so the launcher may restart it. False if it
    # reported an error or violated the protocol.
    blameless: bool
    resume_options: Sequence[str] = ()  # options that may let a resumed run succeed


@dataclass
class RunProgress:
    tick: int
    progress: float
    success: float | None


@dataclass
class WarningLogged:
    event: dict[str, Any]


@dataclass
class ServerClosing:
    """The actors are about to be dismissed."""


type Cause = Literal["input", "failure", "interruption", "crash"]


@dataclass
class RunAborted:
    """The server ended before the run was complete."""

    cause: Cause
    reason: str
    is_resumable: bool = False
    resume_options: Sequence[str] = ()

    def to_error(self, run_directory: Path, extra_options: Sequence[str]) -> BaseException:
        if self.cause == "input":
            return BadInput(self.reason)
        error_class = Interrupted if self.cause == "interruption" else RunFailed
        resume_directory = run_directory if self.is_resumable else None
        return error_class(self.reason, resume_directory, [*self.resume_options, *extra_options])


type LauncherEvent = (
    ServerListening
    | ActorSeated
    | ActorLost
    | RunProgress
    | WarningLogged
    | ServerClosing
    | RunAborted
)
type Notify = Callable[[LauncherEvent], None]
_EVENT_TYPES = {event_type.__name__: event_type for event_type in get_args(LauncherEvent.__value__)}


@contextmanager
def open_event_pipe(descriptor: int) -> Iterator[Notify]:
    """Yield a function that sends an event. An error in the block is sent as RunAborted."""
    os.set_inheritable(descriptor, False)
    pipe = os.fdopen(descriptor, "wb")

    def notify(event: LauncherEvent) -> None:
        with suppress(BrokenPipeError):  # the launcher exited; the parent monitor reports that
            pipe.write(json.dumps([type(event).__name__, vars(event)]).encode() + b"\n")
            pipe.flush()

    try:
        yield notify
    except BadInput as error:
        notify(RunAborted("input", str(error)))
    except IncompleteRun as error:
        is_resumable = error.resume_directory is not None
        cause: Cause = "interruption" if isinstance(error, Interrupted) else "failure"
        notify(RunAborted(cause, error.reason, is_resumable, error.resume_options))
    except OSError as error:
        notify(RunAborted("failure", str(explain_disk_full(error))))
    except KeyboardInterrupt:
        notify(RunAborted("interruption", "interrupted"))
    except Exception as error:
        notify(RunAborted("crash", f"{type(error).__name__}: {error}"))
        raise
    finally:
        with suppress(BrokenPipeError):
            pipe.close()


async def read_launcher_events(pipe: AsyncIterable[bytes | bytearray], on_event: Notify) -> None:
    """Call `on_event` with each event that is read from `pipe`, until it closes."""
    partial_line = b""
    async for data in pipe:
        *lines, partial_line = (partial_line + data).split(b"\n")
        for type_name, fields in map(json.loads, lines):
            on_event(_EVENT_TYPES[type_name](**fields))
