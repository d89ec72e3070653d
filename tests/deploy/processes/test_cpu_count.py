import os
import sys

import pytest

from tests.deploy import harness


@pytest.mark.parametrize(("quota", "cpu_count"), [("50000", 1), ("max", os.process_cpu_count())])
def test_cpu_count_follows_the_cgroup_quota(processes, quota, cpu_count):
    mount = ["mount", "-t", "tmpfs", "cgroup", "/sys/fs/cgroup"]  # in a private mount namespace
    harness.require_command("unshare", "-Urm", *mount)
    script = f'{" ".join(mount)} && echo {quota} 100000 >/sys/fs/cgroup/cpu.max && exec "$@"'
    program = "from deploy.processes.cpu_count import count_usable_cpus; print(count_usable_cpus())"
    command = ["unshare", "-Urm", "sh", "-c", script, "sh", sys.executable, "-c", program]
    assert processes.start(command).communicate() == (f"{cpu_count}\n", "")
