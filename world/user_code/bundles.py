"""Packs user code into JSON-compatible bundles, for hosts without a shared file system."""

import shlex
from base64 import b64decode, b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from broker.errors import translate_disk_full
from world.user_code.bindings import Binding
from world.user_code.command_specs import COMMAND_PREFIX, find_command_files, split_command
from world.user_code.module_finder import find_source_modules, is_installed, split_spec


def pack_code(code: Mapping[str, Binding]) -> dict[str, Any]:
    """Return a bundle for each name in `code`. An installed module is sent by name only."""
    return {name: _pack_binding(binding) for name, binding in code.items()}


def unpack_code(bundles: Mapping[str, Any], directory: Path) -> dict[str, str]:
    """Write the files of `bundles` under `directory`, and return the local SPEC of each name."""
    with translate_disk_full(directory):
        return {name: _unpack_bundle(bundle, directory / name) for name, bundle in bundles.items()}


def _pack_binding(binding: Binding) -> dict[str, Any]:
    spec, bundle = binding.source, dict[str, Any]()
    if binding.is_command:
        files_by_argument = find_command_files(spec)
        relative_paths = {
            argument: file.resolve().as_posix().lstrip("/")
            for argument, file in files_by_argument.items()
        }
        files = {relative_paths[argument]: file for argument, file in files_by_argument.items()}
        bundle = {"words": split_command(spec), "places": relative_paths}
    else:
        module, name = split_spec(spec)
        if is_installed(module.file):
            return {"installed": spec}
        files = {source.relative_path: source.file for source in find_source_modules(module)}
        bundle = {"entry": module.relative_path, "object": name}
    encoded_files = {
        relative_path: b64encode(file.read_bytes()).decode()
        for relative_path, file in files.items()
    }
    return bundle | {"files": encoded_files}


def _unpack_bundle(bundle: Mapping[str, Any], directory: Path) -> str:
    if "installed" in bundle:
        return bundle["installed"]
    for relative_path, encoded_content in bundle["files"].items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_bytes(b64decode(encoded_content))
        (directory / relative_path).chmod(0o700)
    if "entry" in bundle:
        return f"{directory / bundle['entry']}:{bundle['object']}"
    local_paths = {
        argument: str(directory / relative_path)
        for argument, relative_path in bundle["places"].items()
    }
    return COMMAND_PREFIX + shlex.join(
        local_paths.get(argument, argument) for argument in bundle["words"]
    )
