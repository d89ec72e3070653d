import signal

import pytest
from hypothesis import HealthCheck, settings

from deploy.local.in_process import run_in_process
from world.config.plan import Plan
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory

# A shell's background job ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # likewise under nohup

# Seeded, and with no deadline because a kernel's first call compiles it.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def play(tmp_path_factory):
    """`play(scenario or Plan, {dotted key: value})` runs in-process and returns the directory."""

    def play(scenario, overrides=None, *, log="all", agents=None):
        plan = scenario if isinstance(scenario, Plan) else load_plan(scenario, overrides)
        run_directory = RunDirectory.create(plan, tmp_path_factory.mktemp("run"), log)
        run_in_process(run_directory, agents)
        return run_directory

    return play
