"""Ending a run on a fault in an agent, with only the user's own frames in the traceback."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from broker.errors import BadInput, RunFailed
from world.user_code.tracebacks import report_user_error


class AgentFault(RunFailed):
    """An agent raised an exception or broke its contract."""


@contextmanager
def wrap_user_errors(source_name: str) -> Iterator[None]:
    """Turn an exception into an AgentFault that names `source_name`, and print its traceback."""
    try:
        yield
    except BadInput as error:
        raise AgentFault(str(error)) from None
    except AgentFault as fault:
        raise AgentFault(f"{source_name}: {fault}") from None
    except (Exception, SystemExit) as error:
        raise AgentFault(report_user_error(source_name, error)) from error


def check_state_keys(path: str, stored: Collection[str], expected: Collection[str]) -> None:
    """Refuse a checkpoint whose state at `path` has a missing or an unknown key."""
    if set(stored) != set(expected):
        raise AgentFault(
            f"the checkpoint's state of {path} has the keys {sorted(stored)}; expected "
            f"{sorted(expected)}. Play the run again with memefield resume --from-start"
        )
