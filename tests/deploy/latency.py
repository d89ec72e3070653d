"""`python -m tests.deploy.latency`: etl-p's rate when a network lies between world and actors.

The world has one network namespace and all its actors another. They are joined by two taps and
vde's wirefilter, which counts in whole milliseconds, so one direction has all the delay. It needs
Linux, root, and Debian's iproute2, iputils-ping, vde-switch and vde-wirefilter.
Nothing is sent outside the two namespaces.
"""

import argparse
import re
import subprocess
import tempfile
import time
from pathlib import Path

from tests.deploy import harness
from world.scenarios.loading import load_plan

WORLD_ADDRESS, NODE_ADDRESS = "10.0.0.1", "10.0.0.2"


def connect_namespaces(processes, temporary_directory, round_trip_ms):
    """Return two linked namespaces, and their round-trip time in ms as measured by ping."""
    head = harness.NetworkNamespace(processes, ["unshare", "-n"], has_user_namespace=False)
    node = harness.NetworkNamespace(processes, ["unshare", "-n"], has_user_namespace=False)
    hub, popen_options = temporary_directory / f"hub-{round_trip_ms}", {"stdin": subprocess.PIPE}
    for tap in ("near", "far"):
        head.run_command(f"ip tuntap add {tap} mode tap")
    processes.start(
        [*head.enter_command, "vde_switch", "--hub", "--tap", "near", "--sock", hub],
        **popen_options,
    )
    harness.wait_until((hub / "ctl").exists)
    delay = ["-d", f"LR{round_trip_ms}"] if round_trip_ms else []
    processes.start(
        [*head.enter_command, "wirefilter", "-v", f"{hub}:tap://far", *delay], **popen_options
    )
    head.run_command("ip link set far up")
    # LOWER_UP means that wirefilter has opened the tap.
    harness.wait_until(lambda: "LOWER_UP" in head.run_command("ip link show far"))
    head.run_command(f"ip link set far netns {node.pid}")
    for host, tap, address in ((head, "near", WORLD_ADDRESS), (node, "far", NODE_ADDRESS)):
        host.run_command(f"ip address add {address}/24 dev {tap}")
        host.run_command(f"ip link set {tap} up")
    node.run_command(f"ping -q -c 1 -w 10 {WORLD_ADDRESS}")
    ping_output = node.run_command(f"ping -q -c 20 -i 0.02 {WORLD_ADDRESS}")
    return head, node, float(re.search(r"= [\d.]+/([\d.]+)/", ping_output)[1])


def measure_rates(processes, head, node, path, lane_count, seconds):
    """Return ticks and agent-steps per second, measured over `seconds`."""
    plan = load_plan("etl-p", {"seeds": f"0-{lane_count - 1}"})
    run_directory = harness.RunDirectory.create(plan, path, "none")
    world = processes.start(
        head.enter_command
        + harness.build_python_command(
            "world.server", "--resume", path, "--bind", f"{WORLD_ADDRESS}:0"
        )
    )
    actors = [
        processes.start(
            node.enter_command
            + harness.build_python_command("agents", seat, "--ticket", run_directory.ticket)
        )
        for seat in plan.seats
    ]
    harness.wait_until(
        lambda: run_directory.read_status().get("tick", 0) > 5, world, poll_seconds=0.1
    )
    first_status = run_directory.read_status()
    time.sleep(seconds)
    last_status = run_directory.read_status()
    assert last_status, "the run has ended; use a smaller --seconds"
    assert not last_status["losses"], last_status["losses"]
    for process in (world, *actors):
        process.kill()
        process.wait()
    elapsed_seconds = last_status["time"] - first_status["time"]
    return [
        (last_status[key] - first_status[key]) / elapsed_seconds for key in ("tick", "agent_steps")
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--round-trips", type=int, nargs="+", default=[1, 10], metavar="MS")
    parser.add_argument("--lanes", type=int, nargs="+", default=[30, 600])
    parser.add_argument("--seconds", type=float, default=6)
    options = parser.parse_args()
    print("| Round trip asked | By ping | Lanes | Ticks a second | Agent-steps a second |")
    print("| --- | --- | --- | --- | --- |")
    for round_trip in options.round_trips:
        with tempfile.TemporaryDirectory() as temporary_directory, harness.Processes() as processes:
            head, node, ping_ms = connect_namespaces(
                processes, Path(temporary_directory), round_trip
            )
            for lane_count in options.lanes:
                path = Path(temporary_directory, f"run-{lane_count}")
                tick_rate, step_rate = measure_rates(
                    processes, head, node, path, lane_count, options.seconds
                )
                conditions = f"{round_trip:g} ms | {ping_ms:.1f} ms | {lane_count}"
                print(f"| {conditions} | {tick_rate:,.0f} | {step_rate:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
