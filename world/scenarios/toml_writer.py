"""Serializes a plan as commented TOML that loads as the same plan."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import BaseModel

from broker.version import FORMAT, RELEASE
from world.config.plan import Plan

_HEADER = re.compile(rb'format = (\d+)\r?\nrelease = "')
_HEADER_BYTES = 64
_COMMENT_WIDTH = 98  # lines of 100 characters, with the "# "


def format_plan_as_toml(plan: Plan) -> str:
    lines = [f"format = {FORMAT}", f'release = "{RELEASE}"']
    if len(plan.scenarios) == 1:
        lines += _format_table(plan.scenarios[0], "")
    else:
        for index, scenario in enumerate(plan.scenarios):
            table_lines = _format_table(scenario, "scenarios.")
            # Comments are most of the text, and every process of a run parses it.
            lines += [
                "",
                "[[scenarios]]",
                *(line for line in table_lines if not (index and line.startswith("#"))),
            ]
    return "\n".join(lines) + "\n"


def read_written_format(path: Path) -> int | None:
    """Return the format in the header that `plan_as_toml` writes, or None if `path` lacks it."""
    with path.open("rb") as file:
        match = _HEADER.match(file.read(_HEADER_BYTES))
    return int(match[1]) if match else None


def _format_table(settings: BaseModel, prefix: str) -> Iterator[str]:
    values = settings.model_dump(exclude_none=True)
    tables = {name: value for name, value in settings if isinstance(value, BaseModel | dict)}
    for name, field in type(settings).model_fields.items():
        if name in values and name not in tables:
            yield from _format_comment(field.description)
            yield _format_pair(name, values[name])
    for name, table in tables.items():
        yield from ("", f"[{prefix}{name}]")
        if isinstance(table, BaseModel):
            yield from _format_table(table, f"{prefix}{name}.")
        else:
            yield from _format_comment(type(settings).model_fields[name].description)
            yield from (_format_pair(key, value) for key, value in values[name].items())


def _format_comment(text: str | None) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text or "", _COMMENT_WIDTH)]


def _format_pair(key: str, value: Any) -> str:
    return tomli_w.dumps({key: 0}).removesuffix("0\n") + _format_inline_value(value)


def _format_inline_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_inline_value, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(_format_pair(key, item) for key, item in value.items())}}}"
    return tomli_w.dumps({"x": value}).removeprefix("x = ").removesuffix("\n")
