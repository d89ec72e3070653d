import pickle
from pathlib import Path

import pytest

from broker.errors import Interrupted, RunFailed


@pytest.mark.parametrize("error_class", [RunFailed, Interrupted])
def test_error_formats_its_resume_command_and_survives_dask_pickling(error_class):
    error = pickle.loads(pickle.dumps(error_class("too slow", Path("/my run"), ["--set", "a=1"])))
    assert str(error) == "too slow; to carry on: memefield resume '/my run' --set a=1"
    assert error.reason == "too slow"


def test_error_without_a_resume_directory_suggests_no_command():
    assert str(RunFailed("too slow", None, ["--from-start"])) == "too slow"
