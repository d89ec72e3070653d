import itertools
from pathlib import Path

import pytest

import memefield


@pytest.fixture
def run_external(tmp_path):
    """Return a function that runs in a world, which a string names in `worlds.py`."""
    run_indices = itertools.count()

    def run_external(world, settings=None, scenario="external", **options):
        if isinstance(world, str):
            world = f"{Path(__file__).with_name('worlds.py')}:{world}"
        settings = {"episodes": 12, "world.steps": 20} | (settings or {})
        options = {"out": tmp_path / str(next(run_indices)), "in_process": True} | options
        return memefield.run(scenario, world=world, settings=settings, **options)

    return run_external
