"""Checks that the input files of a study's runs do not change during the study."""

from pathlib import Path

from broker.errors import BadInput
from broker.filesystem.storage import compute_sha256
from memefield.studies.user_code import bind_run_code
from world.config.scenario import Scenario
from world.storage.minds import MINDS_FILE_NAME
from world.storage.run_directory import RunDirectory
from world.storage.study_minds import locate_minds
from world.user_code.bindings import Code
from world.user_code.data_files import DataFile


class RunInputs:
    """The data files and saved minds that one run has read so far."""

    def __init__(self, run: RunDirectory, scenario: Scenario, code: Code) -> None:
        self._run_directory = run.path
        inputs = run.read_inputs()
        self._data_files = [DataFile(**entry) for entry in inputs["data_files"]]
        self._code = bind_run_code(run, scenario, code) if self._data_files else {}
        self._minds: dict[Path, str] = {
            locate_minds(load, run.path).absolute() / MINDS_FILE_NAME: digest
            for load, digest in inputs["loaded_minds"].items()
        }

    def check_unchanged(self) -> None:
        for file in self._data_files:
            if change := file.describe_change(self._code[file.name]):
                raise self._build_error(f"{change}, and the code of {file.name} read it")
        for path, expected in self._minds.items():
            # Without the file, no further run can load other minds.
            if path.is_file() and (actual := compute_sha256(path)) != expected:
                digests = f"its SHA-256 was {expected[:12]}, and is {actual[:12]}"
                raise self._build_error(f"{path} has changed ({digests}), and minds.load read it")

    def _build_error(self, change: str) -> BadInput:
        return BadInput(
            f"{change} in {self._run_directory}; restore the file, give --out a new directory, "
            "or move that run away to have it played again"
        )
