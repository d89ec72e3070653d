"""After any stored file is damaged, truncated or swapped, a reader is correct or names it."""

import random
import shutil
import signal
import warnings
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path

import pytest

import memefield
from broker.errors import exit_on_failure
from memefield import Results
from memefield.analysis.result_set import ResultSet
from memefield.commands.costs import costs
from memefield.commands.watch import watch
from memefield.reports.report import compose_content
from world.scenarios.loading import load_plan
from world.simulation.clock import Clock
from world.storage.minds import load_initial_minds

SEED = 0
SETTINGS = {"episodes": 4, "world.navigators": 2}
STUDY = """
[[conditions]]
base = "classic-conv"
[[conditions]]
base = "classic-conv"
label = "continued"
minds_from = "classic-conv"
"""
RESULT_FILES = ["scenario.toml", "summary.json", "events.jsonl"]
RESULT_FILES += ["episodes.parquet", "measures.parquet", "costs.parquet", "latency.parquet"]
STATE_FILES = ["start.msgpack", "checkpoint.msgpack", "status.json"]
STATE_FILES += ["episodes.spool", "measures.spool"]
FILES = {
    "finished": [*RESULT_FILES, "messages.mcap", "minds.msgpack"],
    "interrupted": [*RESULT_FILES, "messages.mcap", *STATE_FILES],
    "study": ["study.json", "summary.json"]
    + [f"runs/{run}/{name}" for run in ("001", "002") for name in RESULT_FILES]
    + ["runs/001/minds.msgpack"],
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A directory with each key of FILES under 0/ and 1/, played with that seed."""
    root, step = tmp_path_factory.mktemp("stored"), Clock.step
    (root / "study.toml").write_text(STUDY)

    def interrupt_and_step(clock):
        if clock.game.episodes.min() == 2:
            signal.raise_signal(signal.SIGINT)
        return step(clock)

    for seed in (0, 1):
        directory, options = root / str(seed), {"seeds": seed, "in_process": True}
        settings = SETTINGS | {"minds.save": True, "transfer.method": "adhoc-visit"}
        memefield.run("classic-conv", settings=settings, out=directory / "finished", **options)
        memefield.study(root / "study.toml", settings=SETTINGS, out=directory / "study", **options)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Clock, "step", interrupt_and_step)
            with pytest.raises(KeyboardInterrupt):
                memefield.run(
                    "classic-conv", settings=settings, out=directory / "interrupted", **options
                )
    return root


def capture_output(command, path):
    with redirect_stdout(StringIO()) as output:
        command(path)
    return output.getvalue()


def compose_report(path):
    contents = compose_content(ResultSet(path))
    items = [contents.headline, *(item for section in contents.sections for item in section.items)]
    return (
        contents.notices,
        contents.run_description,
        [item.to_dataframe().write_csv() for item in items],
    )


def load_minds(path):
    return load_initial_minds(load_plan("classic-conv", SETTINGS | {"minds.load": str(path)}))


def read_tables(results):
    return [getattr(results, name).rows() for name in ("lanes", "episodes", "measures", "costs")]


def continue_study(path):
    file = path.with_name("study.toml")
    return read_tables(memefield.study(file, seeds=0, settings=SETTINGS, out=path, in_process=True))


def resume_run(path):
    return read_tables(memefield.resume(path, in_process=True)), memefield.verify_log(path)


class Prefix(list):
    def __eq__(self, other):
        return self[:] == other[: len(self)]


def read_observations(path):
    """The log of an unfinished run may stop early, if the reader is warned of that."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        rows = [
            message.rows.tobytes() for message in memefield.read_messages(path, kinds=["observe"])
        ]
    return Prefix(rows) if "messages.mcap is incomplete" in str(caught[0].message) else rows


TABLE_READERS = {
    "lanes": lambda path: Results(path).lanes.rows(),
    "episodes": lambda path: Results(path).episodes.rows(),
    "measures": lambda path: Results(path).measures.rows(),
    "cost table": lambda path: Results(path).costs.rows(),
    "latency": lambda path: Results(path).latency.rows(),
    "report": compose_report,
}
RUN_READERS = TABLE_READERS | {"costs": lambda path: capture_output(costs, path)}
# A reader that writes to the directory comes last.
READERS = {
    "finished": RUN_READERS
    | {
        "watch": lambda path: capture_output(watch, path),
        "verify": memefield.verify_log,
        "steps": lambda path: memefield.read_table(path, "steps").rows(),
        "log by its path": lambda path: memefield.verify_log(path / "messages.mcap"),
        "minds.load": load_minds,
        "export": lambda path: [
            file.read_text() for file in memefield.export_tables(path, csv=True)
        ],
    },
    "interrupted": RUN_READERS | {"messages": read_observations, "resume": resume_run},
    "study": TABLE_READERS | {"study": continue_study},
}


def copy_directory(root, kind):
    path = root / kind
    shutil.rmtree(path, ignore_errors=True)
    return shutil.copytree(root / "0" / kind, path, copy_function=shutil.copyfile)


@cache
def read_undamaged(root, kind):
    path = copy_directory(root, kind)
    return {name: read(path) for name, read in READERS[kind].items()}


def generate_damage(data, other_data, rng):
    yield "swapped", other_data
    yield "truncated", data[: rng.randrange(len(data) or 1)]
    for _ in range(2 if data else 0):
        offset, mask = rng.randrange(len(data)), 1 << rng.randrange(8)
        flipped = data[:offset] + bytes([data[offset] ^ mask]) + data[offset + 1 :]
        yield f"byte {offset} ^ {mask}", flipped


@pytest.mark.parametrize("kind", FILES)
def test_every_stored_file_is_listed(root, kind):
    directory = root / "0" / kind
    paths = [str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()]
    assert sorted(paths) == sorted(FILES[kind])


@pytest.mark.parametrize(("kind", "file"), [(kind, file) for kind in FILES for file in FILES[kind]])
def test_reader_is_correct_or_exits_with_2_and_names_the_file(root, kind, file):
    expected, rng = read_undamaged(root, kind), random.Random(f"{SEED} {kind} {file}")
    data, other_data = (Path(root, name, kind, file).read_bytes() for name in "01")
    damages = [*generate_damage(data, other_data, rng)]
    is_unread = file.endswith(("events.jsonl", "status.json"))  # so every reader does all its work
    for damage, damaged_data in damages[-1:] if is_unread else damages:
        path = copy_directory(root, kind)
        (path / file).write_bytes(damaged_data)
        for name, read in READERS[kind].items():
            try:
                with redirect_stderr(StringIO()) as stderr, exit_on_failure():
                    actual = read(path)
            except SystemExit as exit_error:
                actual = exit_error
            if isinstance(actual, SystemExit):
                assert actual.code == 2, (name, damage, stderr.getvalue())
                assert str(path / file) in stderr.getvalue(), (name, damage)
            else:
                assert actual == expected[name], (name, damage)
