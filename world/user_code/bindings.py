"""Binds names to user code: `--code NAME=SPEC`, or in Python `code={NAME: SPEC or object}`."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from broker.errors import BadInput
from world.config.scenario import CODE_NAME_PATTERN
from world.user_code.command_specs import find_command_files, is_command, split_command
from world.user_code.digests import (
    compute_digest,
    compute_module_digest,
    compute_object_digest,
    find_object_sources,
)
from world.user_code.file_access import forget_changed_reads, has_reads, install_audit_hook
from world.user_code.importer import active_imports, load_object
from world.user_code.module_finder import find_source_modules, is_installed, split_spec

type Signature = dict[str, str]  # the keys are "object" (the object's name) and "digest"


class Sources(NamedTuple):
    files: set[Path]
    root: Path  # the directory of the code; for an object, the working directory
    working_directory: Path  # after the code was imported


class Binding:
    """One item of user code. `source` is the object itself, or a SPEC that any process can load."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.is_object = not isinstance(source, str)
        self.is_command = is_command(source)
        self._is_loaded, self._working_directory = False, Path.cwd()
        if self.is_object:
            self.object_name: str = getattr(source, "__name__", type(source).__name__)
        elif self.is_command:
            self.object_name = Path([*find_command_files(source), *split_command(source)][0]).stem
        else:
            module, self.object_name = split_spec(source)
            location = ".".join(module.name) if is_installed(module.file) else module.file
            self.source = f"{location}:{self.object_name}"

    def load(self) -> Any:
        """Return the object, importing it if `source` is a SPEC. Raises BadInput for a command."""
        if self.is_command:
            raise BadInput(
                f"{self.source} is a command, which can only play a seat, and only as a separate "
                "process under run, resume or study"
            )
        loaded = self.source if self.is_object else load_object(self.source)
        if not self._is_loaded:
            self._is_loaded, self._working_directory = True, Path.cwd()
        if self.is_object:
            install_audit_hook()
            forget_changed_reads(self.sources.files if has_reads() else ())
        return loaded

    @cached_property
    def sources(self) -> Sources:
        """The code's source files. Load a SPEC first, because its import may extend sys.path."""
        directory = self._working_directory
        if self.is_object:
            return Sources(find_object_sources(self.source), directory, directory)
        module = split_spec(self.source)[0]
        return Sources(
            {source.file for source in find_source_modules(module)}, module.root, directory
        )

    @cached_property
    def signature(self) -> Signature:
        return {"object": self.object_name, "digest": self._compute_digest()}

    def __str__(self) -> str:
        return "{object} {digest}".format_map(self.signature)

    def _compute_digest(self) -> str:
        if self.is_object:
            return compute_object_digest(self.source)
        if self.is_command:
            file_contents = {
                argument: file.read_bytes()
                for argument, file in find_command_files(self.source).items()
            }
            return compute_digest(
                file_contents.get(argument, argument) for argument in split_command(self.source)
            )
        self.load()  # first, as a file may add to sys.path before it imports
        return compute_module_digest(split_spec(self.source)[0])


type Code = dict[str, Binding]
type CodeOption = Iterable[str] | Mapping[str, Any] | None  # NAME=SPEC strings, or a mapping


def bind_code(option: CodeOption) -> Code:
    """Validate the names in `option`, and return a binding for each."""
    if active_imports:
        raise BadInput(
            f"{active_imports[0]} starts a run as it is imported; "
            'put that under `if __name__ == "__main__":`'
        )
    sources = parse_keyed_specs(option, "--code", "the name is missing", "mine")
    for name in sources:
        if not (isinstance(name, str) and re.fullmatch(CODE_NAME_PATTERN, name)):
            raise BadInput(f"--code {name}: a name is a letter, then letters, digits, _ or -")
    return {name: Binding(source) for name, source in sources.items()}


def parse_keyed_specs(
    option: CodeOption, flag: str, problem: str, example_key: str
) -> dict[str, Any]:
    """Return the KEY=SPEC values of `option` as a dict. A mapping is copied unchanged.

    `flag`, `problem` and `example_key` make up the error for a value without a key.
    """
    if isinstance(option, Mapping):
        return dict(option)
    specs_by_key = {}
    for text in [option] if isinstance(option, str) else option or ():
        key, separator, source = text.partition("=")
        if not separator:
            raise BadInput(f"{flag} {text}: {problem}; write it as in {flag} {example_key}={text}")
        if key in specs_by_key:
            raise BadInput(f"{flag} names {key} twice; expected one SPEC for it")
        specs_by_key[key] = source
    return specs_by_key


def bind_by_object_name(code: Code, source: Any) -> str:
    """Add `source` to `code` under its object's name, made unique by a suffix. Return that name."""
    binding = Binding(source)
    object_name = (
        binding.object_name if re.fullmatch(CODE_NAME_PATTERN, binding.object_name) else "code"
    )
    names = (object_name if suffix == 1 else f"{object_name}-{suffix}" for suffix in count(1))
    return next(name for name in names if code.setdefault(name, binding).source == binding.source)


def bind_to_stored_name(code: Code, name: str, source: Any) -> None:
    """Add `source` to `code` under the `name` that a stored run has for it."""
    binding = Binding(source)
    if code.setdefault(name, binding).source != binding.source:
        raise BadInput(
            f"{name} is bound to both {code[name].source} and {binding.source}; "
            "expected one binding for each name in the stored run"
        )


def has_objects(code: Mapping[str, Binding]) -> bool:
    return any(binding.is_object for binding in code.values())


def get_specs(code: Mapping[str, Binding]) -> dict[str, str]:
    """Return the SPEC of each binding, for passing to another process."""
    return {name: binding.source for name, binding in code.items()}
