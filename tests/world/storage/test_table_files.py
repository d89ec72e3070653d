from pathlib import Path

import polars as pl
import pytest

import memefield
from world.storage.table_files import scan_table, write_table


@pytest.mark.parametrize("name", ["run[1]", "proj [old]", "run*", "run?", "~", "a=b", "s3:", "%41"])
def test_table_path_is_not_expanded_as_a_glob_or_url(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "run1"))
    for directory in ("run1", name):
        Path(directory).mkdir()
        write_table(Path(directory, "table.parquet"), pl.LazyFrame({"from": [directory]}))
    assert scan_table(Path(name, "table.parquet")).collect().to_dicts() == [{"from": name}]


def test_run_directory_with_glob_characters_is_scored_from_its_episodes(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    def run_and_get_lanes(out, **settings):
        settings = {"episodes": 20, **settings}
        return memefield.run("classic-conv", settings=settings, out=out, in_process=True).lanes

    other_lanes, expected = run_and_get_lanes("~/run1", episodes=300), run_and_get_lanes("~/plain")
    assert other_lanes["early_success_rate"][0] != expected["early_success_rate"][0]
    assert run_and_get_lanes("~/run[1]").equals(expected)
    assert (tmp_path / "run[1]" / "summary.json").is_file()
