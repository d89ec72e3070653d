"""Ways to play the same lanes, and the results that must be equal in all of them."""

import signal
from operator import attrgetter
from unittest.mock import patch

import polars as pl
import tomli_w

import memefield
from broker.filesystem.storage import load_document
from memefield.launch import play_in_process
from memefield.studies.runner import run_study
from tests.layouts.cases import Case, draw_companion
from tests.layouts.ticks import read_comparable_episodes
from world.scenarios.loading import apply_overrides
from world.simulation.clock import Clock

LABEL, SEEDS = "case", [3, 5, 8]


class Experiment:
    """A case, played in new subdirectories of `directory`."""

    def __init__(self, case, directory):
        self.case, self._directory = case, directory

    def make_table(self, case, label=LABEL, seeds=SEEDS):
        settings = case.settings | {"base": case.base, "label": label, "seeds": seeds}
        if case.has_teacher:
            settings["minds.load"] = self._train_teacher()
        return apply_overrides({}, settings)

    def _train_teacher(self):
        path = self._directory / "teacher"
        if not path.exists():
            run_settings = {
                key: value for key, value in self.case.run_settings.items() if "agents" not in key
            }
            lane_settings = {
                key: value for key, value in self.case.lane_settings.items() if key == "samples"
            }
            case = Case(self.case.world, run_settings | {"minds.save": True}, lane_settings)
            self.run_scenarios("teacher", [self.make_table(case, seeds=[0])], case.select_code())
        return str(path)

    def write_file(self, name, table):
        path = self._directory / f"{name}.toml"
        path.write_text(tomli_w.dumps(table))
        return path

    def run_scenarios(self, name, tables, code=None, in_process=True):
        file, code = self.write_file(name, {"scenarios": tables}), code or self.case.select_code()
        out = self._directory / name
        return memefield.run(file, code=code, out=out, log="none", in_process=in_process)

    def play_together(self):
        return self.run_scenarios("together", [self.make_table(self.case)])

    def play_alone(self, rng, reference):
        tables = (self.make_table(self.case, seeds=[seed]) for seed in SEEDS)
        return [self.run_scenarios(f"alone-{index}", [table]) for index, table in enumerate(tables)]

    def play_among_others(self, rng, reference):
        companion = draw_companion(rng, self.case)
        tables = [
            self.make_table(self.case, seeds=rng.sample(SEEDS, len(SEEDS))),
            self.make_table(companion, "companion", [5, 1]),
        ]
        rng.shuffle(tables)
        return [
            self.run_scenarios(
                "among-others", tables, self.case.select_code() | companion.select_code()
            )
        ]

    def play_in_processes(self, rng, reference):
        return [self.run_scenarios("processes", [self.make_table(self.case)], in_process=False)]

    def play_with_resumes(self, rng, reference):
        stop_ticks, step = rng.sample(range(-1, reference.summary["ticks"] - 1), 2), Clock.step

        def interrupt_and_step(clock):
            if clock.tick in stop_ticks:
                signal.raise_signal(signal.SIGINT)
            return step(clock)

        path, code = self._directory / "resumed", self.case.select_code()
        with patch.object(Clock, "step", interrupt_and_step):
            for attempt in range(len(stop_ticks) + 1):
                try:
                    if not attempt:
                        self.run_scenarios("resumed", [self.make_table(self.case)])
                        raise AssertionError(f"the run did not stop at ticks {stop_ticks}")
                    return [memefield.resume(path, code=code, in_process=True)]
                except KeyboardInterrupt:
                    continue
        raise AssertionError(f"the run stopped more often than at ticks {stop_ticks}")

    def play_as_split_study(self, rng, reference):
        table = self.make_table(self.case)
        file = self.write_file("study", {"conditions": [table]})
        with patch("memefield.studies.runner.partition_into_runs", lambda *_: [[LABEL], [LABEL]]):
            options = {"code": self.case.select_code(), "jobs": 1, "play": play_in_process}
            study = run_study(file, out=self._directory / "study", **options)
        return [memefield.Results(study.path)]


def collect_outcomes(results_list):
    """Return by name the summary, the tables and the minds of the lanes that have LABEL."""
    lanes = [lane for results in results_list for lane in results.summary["lanes"]]
    outcomes = {
        f"seed {lane['seed']}": _strip_layout_fields(lane)
        for lane in lanes
        if lane["label"] == LABEL
    }
    readers = {name: attrgetter(name) for name in ("measures", "costs")}
    for name, read_table in (readers | {"episodes": read_comparable_episodes}).items():
        table = pl.concat(map(read_table, results_list))
        outcomes[name] = table.filter(label=LABEL).drop("lane", strict=False).sort(pl.all()).rows()
    files = [file for results in results_list for file in results.path.rglob("minds.msgpack")]
    saved = [lane for file in files for lane in load_document(file, "minds")["lanes"]]
    outcomes["minds"] = {lane["seed"]: lane["seats"] for lane in saved if lane["label"] == LABEL}
    return outcomes


def collect_report_tables(results):
    """Return the text of each CSV file in the report."""
    return {path.name: path.read_text() for path in results.report().parent.glob("*.csv")}


def _strip_layout_fields(lane):
    """Return `lane` without its timings and the name of a study's run."""
    seats = {
        seat: {name: value for name, value in counts.items() if not name.endswith("_seconds")}
        for seat, counts in lane["seats"].items()
    }
    return {key: value for key, value in lane.items() if key != "run"} | {"seats": seats}
