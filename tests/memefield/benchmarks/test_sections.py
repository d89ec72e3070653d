from importlib.metadata import PackageNotFoundError
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

from agents.custom.base_classes import Agent
from broker.errors import BadInput, RunFailed
from memefield.benchmarks import components, dqn, falcon, methods, runs
from memefield.benchmarks.harness import result_table, tick_timing
from memefield.benchmarks.harness.process_usage import ProcessUsage, measure_command
from memefield.benchmarks.harness.run_case import (
    ATTACK,
    CUSTOM,
    IN_PROCESS,
    RunCase,
    RunMeasurement,
    measure_run,
)
from memefield.benchmarks.runner import SECTIONS, print_sections
from memefield.benchmarks.sarsa import NumpySarsa
from world.simulation.clock import Clock
from world.transfer import METHODS
from world.user_code.importer import load_object


def parse_first_columns(output, column_count):
    lines = [
        line.split("|")[1 : column_count + 1] for line in output.splitlines() if line[:1] == "|"
    ]
    return [tuple(cell.strip() for cell in line) for line in lines[2:]]


@pytest.fixture
def hide_packages(monkeypatch):
    def hide_packages(*packages):
        def get_version(package):
            if package in packages:
                raise PackageNotFoundError(package)
            return "1"

        monkeypatch.setattr(result_table, "version", get_version)

    return hide_packages


@pytest.mark.parametrize(
    ("section", "missing", "rows"),
    [
        (
            "clock",
            ["gymnasium", "distributed"],
            [
                (system, start_method)
                for start_method in ("forked", "spawned")
                for system in ("Memefield, one lane, no log", "bare pyzmq with CURVE (the floor)")
            ],
        ),
        (
            "falcon",
            ["artlib"],
            [
                (size, learner)
                for size in ("200", "1,000", "10,000")
                for learner in (
                    "Memefield, 30 a call",
                    "Memefield, 1 a call",
                    "numpy scan, plain",
                    "numpy scan, tuned",
                )
            ],
        ),
        ("sarsa", [], [("1", "1"), ("60", "1"), ("60", "30")]),
        (
            "envs",
            ["mpe2"],
            [
                ("minefield_v0, 3 against 3",),
                ("AttackAvoidance-v0",),
                ("AttackAvoidance-v0, vector of 30",),
                ("AttackAvoidance-v0, vector of 600",),
            ],
        ),
        ("envs", ["pettingzoo"], []),
    ],
)
def test_section_prints_rows_and_missing_peers(capsys, hide_packages, section, missing, rows):
    hide_packages(*missing)
    print_sections([section], 0.001)
    output = capsys.readouterr().out
    assert " cores, " in output.splitlines()[0]
    assert parse_first_columns(output, len(rows[0]) if rows else 1) == rows
    skipped = [line.split()[1] for line in output.splitlines() if line.startswith("Skipped")]
    assert skipped == [f"{package}:" for package in missing]


def test_dqn_rate_is_divided_by_the_cores_and_the_peers_rate(monkeypatch, hide_packages):
    hide_packages()
    monkeypatch.setattr(dqn, "measure_command_rate", lambda *_: 1.0)
    monkeypatch.setattr(dqn, "measure_study_rate", lambda _: 1200.0)
    monkeypatch.setattr(dqn, "_measure_peer_rate", lambda _: 50.0)
    monkeypatch.setattr(dqn, "count_usable_cpus", lambda: 4)
    (table,) = dqn.build_tables(1)
    assert [row[1:] for row in table.rows] == [(30, 4, 1200, 300, 6), (1, 1, 50, 50, 1)]


def test_measure_run_counts_actors_steps_and_memory():
    actor_count, agent_steps, _, usage = measure_run(
        RunCase(ATTACK, lanes=2, length=3, driver=IN_PROCESS)
    )
    assert actor_count == 4
    assert 2 * 3 * 600 * 3 < agent_steps <= 2 * 3 * 600 * 4  # attackers skip a game's last step
    assert usage.max_rss_mb > 20


def test_run_ratio_is_relative_to_first_case_with_same_lane_count(monkeypatch):
    def fake_measure_run(case):
        return RunMeasurement(
            case.navigators, case.lanes, 1 + (case.log == "all"), ProcessUsage(1, 1, None)
        )

    monkeypatch.setattr(runs, "measure_run", fake_measure_run)
    minefield, attack = (
        parse_first_columns(str(run_table), 7) for run_table in runs.build_tables(1)
    )
    for rows in (minefield, attack):
        assert {(row[0], row[1], row[3], row[6]) for row in rows} == {
            (lanes, *cells)
            for lanes in ("1", "30", "600")
            for cells in (
                ("processes", "none", "1.00"),
                ("processes", "all", "0.500"),
                ("in-process", "none", "1.00"),
                ("custom agent", "none", "1.00"),
            )
        }
    assert {row[2] for row in minefield} == {"6", "50"}


def test_every_documented_section_resolves_to_a_function():
    expected = "commands runs scaling worlds methods parts clock falcon sarsa envs dqn"
    assert " ".join(SECTIONS) == expected
    assert len({resolve_name(path) for path in SECTIONS.values()}) == len(SECTIONS)


def test_custom_case_names_a_loadable_agent():
    arguments = RunCase(ATTACK, 1, 1, CUSTOM).build_arguments(Path("output"))
    (option,) = (argument for argument in arguments if argument.startswith("--agent="))
    assert issubclass(load_object(option.removeprefix("--agent=learner-0=")), Agent)


def simulate_cpu_time(monkeypatch, get_tick_cost):
    """Make each tick take `get_tick_cost(scenario, agent_steps)` seconds on a fake CPU clock."""
    tick_costs = []

    class MeteredClock(Clock):
        def play_tick(self, *arguments):
            initial_steps = self.game.count_agent_steps()
            super().play_tick(*arguments)
            agent_steps = self.game.count_agent_steps() - initial_steps
            tick_costs.append(get_tick_cost(self.plan.scenarios[0], agent_steps))

    monkeypatch.setattr(tick_timing, "Clock", MeteredClock)
    monkeypatch.setattr(tick_timing, "process_time", lambda: sum(tick_costs))


def test_method_table_has_tick_times_relative_to_etl(monkeypatch):
    ratios = {name: ratio for ratio, name in enumerate(METHODS, 2) if name != "etl"}
    simulate_cpu_time(
        monkeypatch, lambda scenario, _: 0.004 * (ratios | {"etl": 1})[scenario.transfer.method]
    )
    monkeypatch.setattr(methods, "SIZES", [(3, 1)])
    monkeypatch.setattr(methods, "LEARNERS", ["table"])
    (method_table,) = methods.build_tables(0.01)
    assert dict(method_table.rows) == pytest.approx({"etl, ms": 4} | ratios)


def test_component_tables_have_time_per_agent_step(monkeypatch):
    def get_tick_cost(scenario, agent_steps):
        microseconds = 1 + {"none": 0, "adhoc-td": 1, "custom": 2}[scenario.transfer.method]
        microseconds += 3 * (scenario.learner.kind == "custom") + 4 * bool(scenario.agents)
        microseconds += 5 * bool(scenario.evaluation.every)
        return 1e-6 * microseconds * agent_steps

    def fake_measure_rates(workloads, seconds):
        """Make a call take one nanosecond for each state in the table."""
        return {states: workload() * 1e9 / int(states) for states, workload in workloads.items()}

    simulate_cpu_time(monkeypatch, get_tick_cost)
    monkeypatch.setattr(components, "measure_rates", fake_measure_rates)
    monkeypatch.setattr(components, "_LANE_COUNTS", (2,))
    component_table, size_table = components.build_tables(0.01)
    assert dict(component_table.rows) == pytest.approx(
        {
            "the built-in table, alone": 1,
            "the same with adhoc-td": 2,
            "a user's Transfer": 3,
            "a user's Learner": 4,
            "a user's Agent": 5,
            "one episode of evaluation in ten": 6,
        }
    )
    assert dict(size_table.rows) == pytest.approx({1000: 500, 11_000: 5500})  # two steps per call


def test_filled_student_holds_requested_state_count():
    student, _ = components.build_filled_student(11_000, lane_count=2)
    assert student.components.learner.report() == {"states": [5500, 5500]}


def test_measure_command_raises_if_command_fails():
    with pytest.raises(RunFailed, match="nonesuch is not a scenario"):
        measure_command("run", "nonesuch")


@pytest.mark.parametrize("is_tuned", [False, True])
def test_numpy_scan_selects_same_actions_as_falcon(is_tuned):
    examples = falcon.generate_examples(200, seed=0)
    query_states = falcon.generate_examples(100, seed=1).states
    scan, selected_actions = falcon.NumpyScan(examples, is_tuned), np.zeros(100, np.int64)
    falcon.select_actions(falcon.build_falcon(examples), query_states, selected_actions)
    # Rounding breaks an occasional tie differently.
    assert (
        selected_actions == [scan.decide(state) for state in query_states / scan.full_scale]
    ).mean() >= 0.9


def test_numpy_sarsa_reduces_batch_error():
    learner = NumpySarsa(60)
    batch = learner.collect_batch()
    errors = [learner.train_on_batch(*batch) for _ in range(5)]
    assert errors[-1] < 0.8 * errors[0]


@pytest.mark.parametrize(
    ("names", "scale", "message"),
    [
        (["clok"], 1, "clok is not a section; expected one of commands"),
        ([], 0, "--scale 0 should be"),
    ],
)
def test_invalid_arguments_are_refused_before_any_output(capsys, names, scale, message):
    with pytest.raises(BadInput, match=message):
        print_sections(names, scale)
    assert not capsys.readouterr().out
