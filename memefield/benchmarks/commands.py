"""Times the commands around a run: help, start-up, replay, export and report."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from memefield.benchmarks.harness import process_usage
from memefield.benchmarks.harness.process_usage import measure_command
from memefield.benchmarks.harness.result_table import ResultTable
from memefield.benchmarks.harness.run_case import IN_PROCESS, MINEFIELD, RunCase, compile_kernels

_LOGGED_CASE = RunCase(MINEFIELD, lanes=30, length=200, log="all")
_STUDY = """
seeds = "0-29"

[[conditions]]
grid.base = ["classic-conv", "classic-etl"]
"""


def build_tables(scale: float) -> Iterator[ResultTable]:
    case = _LOGGED_CASE.scale_length(scale)
    table = ResultTable("Commands", ("command", *process_usage.COLUMNS, "share of the run's time"))
    table.notes += [
        f"The run is {case.lanes} lanes of {case.length} {MINEFIELD} missions, with the log.",
        "The report is of a study of two such conditions. Start-up is a run of one mission.",
        *process_usage.NOTES,
    ]
    compile_kernels(MINEFIELD)
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        run_directory, study_directory = root / "run", root / "study"
        study_file = root / "study.toml"
        study_file.write_text(_STUDY)
        measure_command(
            "study", study_file, f"--set=episodes={case.length}", "--out", study_directory
        )
        commands: dict[str, list] = {
            "run": case.build_arguments(run_directory),
            "--help": ["--help"],
            "start-up, processes": RunCase(MINEFIELD, 1, 1).build_arguments(root / "a"),
            "start-up, in-process": RunCase(MINEFIELD, 1, 1, IN_PROCESS).build_arguments(
                root / "b"
            ),
            "replay --verify": ["replay", run_directory, "--verify"],
            "replay --episode": ["replay", run_directory, f"--episode={case.length // 2}"],
            "replay, as a page": ["replay", run_directory],
            "export": ["export", run_directory],
            "report": ["report", study_directory],
        }
        usages = {label: measure_command(*command) for label, command in commands.items()}
    for label, usage in usages.items():
        table.add_row(label, *usage, usage.seconds / usages["run"].seconds)
    yield table
