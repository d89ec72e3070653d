"""Times the PettingZoo and Gymnasium environments under random play, including resets."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

import numpy as np

from memefield.benchmarks.harness.result_table import ResultTable
from memefield.benchmarks.harness.throughput import measure_rates

_ACTION_COUNT = 5  # in all of these games
_MINEFIELD_LABEL = "minefield_v0, 3 against 3"


def build_tables(scale: float) -> Iterator[ResultTable]:
    table = ResultTable(
        "Environments", ("environment", "agent-steps/s", "minefield_v0 is times as fast")
    )
    table.notes += [
        "Only agents that the caller plays count: all six of simple_tag's, but no predator or",
        "attacker, and no navigator that has finished. Actions are drawn beforehand.",
    ]
    if all([table.check_peer("pettingzoo"), table.check_peer("gymnasium")]):
        rates = measure_rates(_build_workloads(table.check_peer("mpe2")), 2 * scale)
        for name, rate in rates.items():
            table.add_row(name, rate, rates[_MINEFIELD_LABEL] / rate)
    yield table


def _build_workloads(with_mpe: bool) -> dict[str, Callable[[], int]]:
    import gymnasium

    from memefield.envs import minefield_v0

    workloads = {_MINEFIELD_LABEL: build_parallel_workload(minefield_v0.parallel_env())}
    if with_mpe:
        from mpe2.simple_tag.simple_tag import parallel_env

        tag_env = parallel_env(num_good=3, num_adversaries=3)
        workloads["mpe2 simple_tag, 3 against 3"] = build_parallel_workload(tag_env)
    env_id = "memefield.envs:AttackAvoidance-v0"
    workloads["AttackAvoidance-v0"] = build_single_agent_workload(gymnasium.make(env_id))
    for env_count in (30, 600):
        workloads[f"AttackAvoidance-v0, vector of {env_count}"] = _build_vector_workload(
            gymnasium.make_vec(env_id, env_count)
        )
    return workloads


def _sample_actions(*shape: int, action_count: int = _ACTION_COUNT) -> np.ndarray:
    return np.random.default_rng(0).integers(action_count, size=(1009, *shape))


def build_parallel_workload(env: Any) -> Callable[[], int]:
    """Return a function that plays a random ParallelEnv episode and returns its agent-steps."""
    actions = cycle(_sample_actions().tolist())
    env.reset(seed=0)

    def play_episode() -> int:
        env.reset()
        step_count = 0
        while env.agents:
            step_count += len(env.agents)
            env.step(dict(zip(env.agents, actions, strict=False)))
        return step_count

    return play_episode


def build_single_agent_workload(env: Any) -> Callable[[], int]:
    """Return a function that plays a random Gymnasium episode and returns its step count."""
    actions = cycle(_sample_actions(action_count=env.action_space.n).tolist())
    env.reset(seed=0)

    def play_episode() -> int:
        env.reset()
        step_count, is_done = 0, False
        while not is_done:
            _, _, terminated, truncated, _ = env.step(next(actions))
            step_count, is_done = step_count + 1, terminated or truncated
        return step_count

    return play_episode


def _build_vector_workload(envs: Any) -> Callable[[], int]:
    """Return a function that steps the VectorEnv `envs` once and returns its agent-steps."""
    actions = cycle(_sample_actions(envs.num_envs))
    envs.reset(seed=0)

    def step_envs() -> int:
        _, _, terminated, truncated, _ = envs.step(next(actions))
        # A game that has ended spends its next step on a reset.
        return envs.num_envs - int(np.count_nonzero(terminated | truncated))

    return step_envs
