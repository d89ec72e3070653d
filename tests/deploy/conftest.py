import pytest

from tests.deploy import harness


@pytest.fixture
def processes():
    with harness.Processes() as registry:
        yield registry


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory):
    """The completed, uninterrupted run of `SMALL_SETTINGS`."""
    return harness.play_reference_run(
        tmp_path_factory.mktemp("undisturbed"), harness.SMALL_SETTINGS
    )


@pytest.fixture
def run_directory(tmp_path, reference_run):
    """A new run with the settings of `reference_run`, in a path with shell metacharacters."""
    return harness.create_run(tmp_path / "a run; $(with) 'odd' name", harness.SMALL_SETTINGS)
