"""The options, application factory and error handling that all command lines share."""

import re
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter

from broker.errors import BadInput, exit_on_failure
from broker.filesystem.paths import expand_user_path
from broker.version import RELEASE

DEFAULT_MAX_RESTARTS = 3  # of lost actors in one run

SeedsOption = Annotated[str | None, Parameter(help="One lane for each, as in 0-29 or 0-4,10.")]
SetOption = Annotated[
    tuple[str, ...],
    Parameter(name="--set", help="KEY=VALUE, as in world.mines=8. May repeat.", show_default=False),
]
OutOption = Annotated[Path | None, Parameter(help="The directory for the results.")]
LogOption = Annotated[
    Literal["all", "none"] | None,
    Parameter(help="Whether to keep every message. By default the log ends at 2 GB."),
]
AgentOption = Annotated[
    tuple[str, ...],
    Parameter(
        name="--agent",
        help="SEAT=SPEC, to play a seat or a role with your own agent. May repeat.",
        show_default=False,
    ),
]
CodeSpecsOption = Annotated[
    tuple[str, ...],
    Parameter(
        name="--code",
        help="NAME=SPEC, to bind a name in the settings to your own code. SPEC is FILE.py:OBJECT, "
        "package.module:OBJECT or, for a seat, 'command:WORDS'. May repeat.",
        show_default=False,
    ),
]
WorldOption = Annotated[
    str | None, Parameter(name="--world", help="SPEC, to play in your own environment.")
]
CurriculumOption = Annotated[
    str | None, Parameter(help="FILE.py:FUNCTION, to make the earlier stages with your own rule.")
]
RestartsOption = Annotated[int, Parameter(help="How many lost actors to restart before giving up.")]
InProcessOption = Annotated[
    bool, Parameter(help="Play every seat in this process, where a debugger works.")
]


def create_app(name: str, help: str | None = None) -> App:
    return App(
        name=name,
        help=help,
        version=RELEASE,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )


def run_command(app: App) -> None:
    """Run `app` on `sys.argv`, and turn expected failures into an exit status."""
    # Under an ASCII locale a path has surrogate escapes, which restore its original bytes.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    with exit_on_failure():
        try:
            app([*map(_expand_option_home, sys.argv[1:])], exit_on_error=False, print_error=False)
        except CycloptsError as error:
            raise BadInput(str(error)) from None


def _expand_option_home(argument: str) -> str:
    """Expand the ~ in `--out=~/a`. A shell expands only the one in `--out ~/a`."""
    match = re.fullmatch(r"(--[\w-]+=)(~(?:/.*)?)", argument)
    return f"{match[1]}{expand_user_path(match[2])}" if match else argument
