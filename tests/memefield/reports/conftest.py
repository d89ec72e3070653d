from functools import cache

import pytest

from memefield.reports import settings_diff
from memefield.studies.definition import load_study

_load_cached_study = cache(load_study)


@pytest.fixture(autouse=True)
def cache_built_in_studies(monkeypatch):
    """Cache `load_study`: each report on a built-in study calls it, which dominates tiny tests."""
    monkeypatch.setattr(settings_diff, "load_study", _load_cached_study)
