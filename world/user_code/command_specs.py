"""Formats `--code` options, and parses command SPECs such as `command:node actor.js`.

A command is an external actor program that connects to the world by itself.
"""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from broker.errors import BadInput
from broker.filesystem.paths import expand_user_path

COMMAND_PREFIX = "command:"


def format_code_options(specs: Mapping[str, str]) -> list[str]:
    return [f"--code={name}={spec}" for name, spec in specs.items()]


def is_command(spec: object) -> bool:
    return isinstance(spec, str) and spec.startswith(COMMAND_PREFIX)


def split_command(spec: str) -> list[str]:
    """Return the program and arguments of `spec`. Raises BadInput if it is not executable."""
    try:
        arguments = shlex.split(spec.removeprefix(COMMAND_PREFIX))
    except ValueError as error:
        raise BadInput(f"{spec}: {str(error).lower()}") from None
    if not arguments:
        raise BadInput(f"{spec} names no program; write it as in '{COMMAND_PREFIX}node actor.js'")
    arguments = [
        str(expand_user_path(argument)) if argument.startswith("~/") else argument
        for argument in arguments
    ]
    if not shutil.which(arguments[0]):
        raise BadInput(f"{spec}: there is no program {arguments[0]} that is executable")
    return arguments


def find_command_files(spec: str) -> dict[str, Path]:
    """Return the files that `spec` names, by argument. A program on the PATH is excluded."""
    program, *program_arguments = split_command(spec)
    is_on_path = os.sep not in program or shutil.which(Path(program).name) == program
    candidates = program_arguments if is_on_path else [program, *program_arguments]
    return {name: Path(name).absolute() for name in candidates if os.path.isfile(name)}  # noqa: PTH113


def build_seat_command(spec: str, ticket_path: Path, seat: str) -> list[str]:
    """Return the arguments of `spec` with {ticket} and {seat} substituted.

    If `spec` has no {ticket}, append `ticket_path` and `seat`.
    """
    arguments = split_command(spec)
    for placeholder, value in (("{seat}", seat), ("{ticket}", str(ticket_path))):
        arguments = [argument.replace(placeholder, value) for argument in arguments]
    return arguments if "{ticket}" in spec else [*arguments, str(ticket_path), seat]
