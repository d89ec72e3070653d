"""The Python API: the commands as functions that return their results as tables."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import polars as pl

from broker.errors import BadInput
from broker.filesystem.paths import expand_user_path
from broker.process.cli import DEFAULT_MAX_RESTARTS
from deploy.local.launcher import run_processes
from memefield.analysis.conditions import (
    describe_unread_params,
    find_varied_settings,
    load_stored_results,
)
from memefield.analysis.latency import read_latency
from memefield.conformance import run_conformance_checks
from memefield.console.formatting import escape_control_characters
from memefield.console.progress import open_progress_bar
from memefield.launch import execute_run, plan_new_run, play_in_process, reopen_run
from memefield.replays.export.tables import read_table
from memefield.replays.log.messages import LoggedMessage, read_messages
from memefield.studies.directory import StudyDirectory
from memefield.studies.runner import run_study
from world.protocol.measures import EVALUATION_MEASURES, SCORE_NAMES
from world.results.step_axis import IS_EVALUATION, add_steps_to_evaluations
from world.runs.curriculum_rule import CurriculumRule
from world.storage.run_directory import LogChoice, RunDirectory
from world.storage.table_files import scan_table
from world.user_code.bindings import Code

type Agents = Mapping[str, type | str]  # by seat or role: a class, or a SPEC
type NamedCode = Mapping[str, Any]  # by name: an object, or a SPEC
type Seeds = int | str | Iterable[int]
LANE_SCORES = (*SCORE_NAMES, "advice_used")
_LANE_SCHEMA: Any = {"label": pl.String, "seed": pl.Int64}
_SCORE_SCHEMA: Any = dict.fromkeys(LANE_SCORES, pl.Float64)
_MEASURE_SCHEMA: Any = {
    "lane": pl.Int32,
    **_LANE_SCHEMA,
    **dict.fromkeys(("stage", "episode"), pl.Int64),
    **dict.fromkeys(("seat", "name"), pl.String),
    "value": pl.Float64,
}


def _scan_evaluations(run: RunDirectory) -> pl.LazyFrame:
    evaluations = scan_table(run.measures).filter(IS_EVALUATION)
    return add_steps_to_evaluations(evaluations, scan_table(run.episodes))


class Results:
    """The results in a run or study directory. Tables are polars DataFrames, read on access."""

    def __init__(self, path: str | Path) -> None:
        self.path = expand_user_path(path).absolute()
        self.summary: dict[str, Any] = self._read_summary()

    @property
    def lanes(self) -> pl.DataFrame:
        """One row per label and seed, with its scores and the settings that vary between labels."""
        schema = _LANE_SCHEMA | _SCORE_SCHEMA | self._get_paced_schema("missed_moves")
        return self._add_varied_settings(
            pl.DataFrame(self.summary["lanes"], schema | {"fingerprint": pl.String})
        )

    @property
    def seats(self) -> pl.DataFrame:
        """Like `lanes`, with one row per seat that has scores."""
        rows = [
            seat_scores | {"label": lane["label"], "seed": lane["seed"], "seat": seat}
            for lane in self.summary["lanes"]
            for seat, seat_scores in lane["seats"].items()
            if "success_rate" in seat_scores
        ]
        schema = _LANE_SCHEMA | {"seat": pl.String} | _SCORE_SCHEMA
        schema |= self._get_paced_schema("missed_moves", "moves")
        return self._add_varied_settings(pl.DataFrame(rows, schema))

    @property
    def measures(self) -> pl.DataFrame:
        """One row per evaluation score, per-episode advice count, and logged value."""
        return self._read_measures(lambda run: scan_table(run.measures), {})

    @property
    def evaluations(self) -> pl.DataFrame:
        """One row per seat and evaluation: its scores after `episode` episodes and `step` steps."""
        name = pl.col("name")
        return (
            self._read_measures(_scan_evaluations, {"step": pl.Int64})
            .group_by("label", "seed", "episode", "step", "seat", maintain_order=True)
            .agg(
                **{
                    column: pl.col("value").filter(name == measure).first()
                    for column, measure in EVALUATION_MEASURES.items()
                }
            )
        )

    @property
    def episodes(self) -> pl.DataFrame:
        """One row per mission of a navigator, or per batch of an attack-avoidance learner."""
        return self._read_table("episodes")

    @property
    def costs(self) -> pl.DataFrame:
        """Rows and bytes by lane, kind, sender and receiver."""
        return self._read_table("costs")

    @property
    def latency(self) -> pl.DataFrame:
        """The count and quantiles of round trips, by seat and interval of ticks.

        In a study, `run` names each row's run.
        """
        tables = {run.name: read_latency(run, run.read_summary()) for run in self._list_runs()}
        table = pl.concat(rows.with_columns(run=pl.lit(name)) for name, rows in tables.items())
        return table if "study" in self.summary else table.drop("run")

    def steps(
        self,
        lane: int | None = None,
        *,
        state: bool = False,
        intended: bool = False,
        code: NamedCode | None = None,
    ) -> pl.DataFrame:
        """Return every move in the run's log. `intended` simulates the run again, with `code`."""
        log_directory = self._get_log_directory()
        return read_table(
            log_directory, "steps", lane=lane, code=code, state=state, intended=intended
        )

    def messages(self, *kinds: str, lane: int | None = None) -> Iterator[LoggedMessage]:
        """Iterate over the logged messages of `kinds` (by default all), with decoded rows."""
        return read_messages(self._get_log_directory(), kinds=kinds or None, lane=lane)

    def report(self, *, code: NamedCode | None = None, skip_log: bool = False) -> Path:
        """Write the HTML report, and return the path of its page.

        Unless `skip_log` is set, it analyses the log, and simulates the run again with `code`.
        """
        from memefield.reports.report import write_report

        return write_report(self.path, code=code, skip_log=skip_log).page

    def _read_summary(self) -> dict[str, Any]:
        study = StudyDirectory(self.path)
        return (
            study.read_summary()
            if study.manifest_path.exists()
            else RunDirectory(self.path).read_summary()
        )

    def _check_identity(self) -> None:
        """Raise BadInput if the directory has been overwritten since `summary` was read."""
        summary = self._read_summary()
        for key in ("run_id", "study_id") if self.summary["format"] >= 3 else ():
            if summary.get(key) != self.summary.get(key):
                raise BadInput(
                    f"{self.path} now holds other results ({key} is {summary.get(key)}, expected "
                    f"{self.summary.get(key)}); open it again with Results"
                )

    def _get_paced_schema(self, *names: str) -> dict[str, Any]:
        """Return integer columns called `names` if any lane counted its missed moves."""
        is_paced = any("missed_moves" in lane for lane in self.summary["lanes"])
        return dict.fromkeys(names, pl.Int64) if is_paced else {}

    def _read_table(self, name: Literal["episodes", "costs"]) -> pl.DataFrame:
        tables = [read_table(run.path, name) for run in self._list_runs()]
        if "study" not in self.summary:
            return tables[0]
        # Lane indices are local to a run. `success` is a float only in an external world.
        return pl.concat(tables, how="diagonal_relaxed").drop("lane")

    def _read_measures(
        self, scan_measures: Callable[[RunDirectory], pl.LazyFrame], extra_schema: dict[str, Any]
    ) -> pl.DataFrame:
        runs = [run for run in self._list_runs() if run.has_measures(run.read_summary())]
        # One at a time, as a scan keeps its file open, and a study may have 1,000 runs.
        tables = [scan_measures(run).collect() for run in runs]
        empty_table = pl.DataFrame(schema=_MEASURE_SCHEMA | extra_schema)
        table = pl.concat([empty_table, *tables], how="diagonal")
        return table.drop("lane") if "study" in self.summary else table

    def _list_runs(self) -> list[RunDirectory]:
        self._check_identity()
        if "study" not in self.summary:
            return [RunDirectory(self.path)]
        runs = StudyDirectory(self.path).list_finished_runs()
        expected_names = {lane["run"] for lane in self.summary["lanes"]}
        for missing_name in sorted(expected_names.difference(run.path.name for run in runs)):
            raise BadInput(
                f"{self.path} is missing runs/{missing_name}; run the study again to recreate it"
            )
        if not runs:
            raise BadInput(f"no run of the study in {self.path} has finished")
        return runs

    def _add_varied_settings(self, table: pl.DataFrame) -> pl.DataFrame:
        if table["label"].n_unique() < 2:
            return table
        self._check_identity()
        return table.with_columns(
            pl.Series(key, [values.get(label) for label in table["label"]], strict=False)
            for key, values in find_varied_settings(
                load_stored_results(self.path).conditions
            ).items()
        )

    def _get_log_directory(self) -> Path:
        if "study" in self.summary:
            raise BadInput(
                "a study keeps no log; run one of its lanes as a separate run to get one"
            )
        self._check_identity()
        return self.path

    def __repr__(self) -> str:
        lane_count, status = len(self.summary["lanes"]), self.summary["status"]
        return f"<Results of {lane_count} lanes, {status}, in {self.path}>"


def run(
    scenario: str | Path,
    *,
    seeds: Seeds | None = None,
    settings: Mapping[str, Any] | None = None,
    agents: Agents | None = None,
    code: NamedCode | None = None,
    world: Any = None,
    curriculum: CurriculumRule | str | None = None,
    out: str | Path | None = None,
    log: LogChoice | None = None,
    in_process: bool = False,
) -> Results:
    """Run a built-in scenario or a TOML file. `settings` maps dotted keys to values.

    If any code is passed as an object instead of a SPEC string, all seats run in this process.
    """
    if log not in (None, "all", "none"):
        raise BadInput(f'log = {log!r} should be "all" or "none"')
    overrides = _build_overrides(seeds, settings)
    plan, bindings = plan_new_run(scenario, overrides, curriculum, agents, code, world, in_process)
    return _execute_and_open(
        RunDirectory.create(plan, Path(out) if out else None, log), bindings, in_process
    )


def resume(
    path: str | Path,
    *,
    agents: Agents | None = None,
    code: NamedCode | None = None,
    world: Any = None,
    settings: Mapping[str, Any] | None = None,
    from_start: bool = False,
    in_process: bool = False,
) -> Results:
    """Resume an interrupted or failed run. Pass the same code that it was started with.

    `settings` may change only the clock's timing.
    """
    timing_overrides = _build_overrides(None, settings)
    return _execute_and_open(
        *reopen_run(Path(path), agents, code, world, from_start, timing_overrides), in_process
    )


def study(
    name: str | Path,
    *,
    seeds: Seeds | None = None,
    settings: Mapping[str, Any] | None = None,
    agents: Agents | None = None,
    code: NamedCode | None = None,
    world: Any = None,
    out: str | Path | None = None,
    scheduler: str | None = None,
    in_process: bool = False,
) -> Results:
    """Run the unfinished runs of a built-in study or a TOML file."""
    sources = [*_list_sources(agents), *_list_sources(code), *([] if world is None else [world])]
    is_in_process = in_process or not all(isinstance(source, str) for source in sources)
    if is_in_process and scheduler is not None:
        raise BadInput('a cluster needs code as "FILE.py:NAME", and in_process=False')
    with open_progress_bar(plain=bool(sources)) as on_progress:
        study_directory = run_study(
            name,
            _build_overrides(seeds, settings),
            out,
            scheduler,
            agents or {},
            code=code,
            world=world,
            jobs=1 if is_in_process else None,
            on_progress=on_progress,
            play=play_in_process if is_in_process else run_processes,
        )
    return _open_results(study_directory.path)


def check(
    agent: type | str | None = None,
    *,
    seat: str | None = None,
    scenario: str | None = None,
    settings: Mapping[str, Any] | None = None,
    code: NamedCode | None = None,
    world: Any = None,
) -> None:
    """Check an agent or a world, and print each passed check. The first failure raises."""
    for line in run_conformance_checks(agent, seat, scenario, settings, code, world):
        print(line)


def _execute_and_open(run_directory: RunDirectory, code: Code, in_process: bool) -> Results:
    with open_progress_bar(plain=bool(code)) as on_progress:
        execute_run(run_directory, code, in_process, DEFAULT_MAX_RESTARTS, on_progress)
    return _open_results(run_directory.path)


def _open_results(path: Path) -> Results:
    """Open the results of a finished run or study, and warn about unread parameters."""
    results = Results(path)
    if warning := describe_unread_params(
        [(run, run.read_summary()) for run in results._list_runs()]
    ):
        print(f"warning: {escape_control_characters(warning)}", file=sys.stderr)
    return results


def _list_sources(option: Mapping[str, Any] | None) -> Iterable[Any]:
    return option.values() if isinstance(option, Mapping) else option or ()


def _build_overrides(seeds: Seeds | None, settings: Mapping[str, Any] | None) -> dict[str, Any]:
    overrides = {key: _to_toml_value(value) for key, value in (settings or {}).items()}
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        seeds = list(seeds)
    return overrides if seeds is None else overrides | {"seeds": seeds}


def _to_toml_value(value: Any) -> Any:
    """Convert numpy values, tuples and paths, as settings are validated as strictly as TOML."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [*map(_to_toml_value, value)]
    if isinstance(value, dict):
        return {key: _to_toml_value(item) for key, item in value.items()}
    return str(value) if isinstance(value, Path) else value
