"""Times a study of `cartpole-cleanrl` against Stable-Baselines3's DQN at the same settings."""

import math
from collections.abc import Iterator, Mapping
from time import perf_counter
from typing import Any

from deploy.processes.cpu_count import count_usable_cpus
from memefield.benchmarks.harness.result_table import ResultTable
from memefield.benchmarks.harness.run_case import measure_command_rate, measure_study_rate
from world.scenarios.loading import load_built_in_scenarios

_SCENARIO = "cartpole-cleanrl"
_SEED_COUNT = 30
_STEP_COUNT = 100_000  # of each seed, at a scale of 1
_MIN_STEP_COUNT = 100
_PEER = "stable-baselines3"
_NOTES = [
    "Both play Gymnasium's CartPole-v1, with no evaluation and no log. Epsilon falls over half of",
    "the steps. The study's time includes starting its processes, and is charged to every core.",
    "The peer's time is that of `learn`, on one thread. Its loss is always Huber's.",
]


def build_tables(scale: float) -> Iterator[ResultTable]:
    step_count = max(math.ceil(_STEP_COUNT * scale), _MIN_STEP_COUNT)
    settings = _build_settings(step_count)
    table = ResultTable(
        f"DQN at CleanRL's settings, {step_count:,} steps a seed",
        ("played by", "seeds", "cores", "steps/s", "steps/s a core", "times the peer"),
        notes=[*_NOTES],
    )
    measure_command_rate("run", _build_settings(_MIN_STEP_COUNT), "--in-process")  # compiles
    rate = measure_study_rate(settings | {"seeds": f"0-{_SEED_COUNT - 1}"})
    peer_rate = _measure_peer_rate(settings) if table.check_peer(_PEER) else None
    core_count = count_usable_cpus()
    ratio = peer_rate and rate / core_count / peer_rate
    table.add_row("a study", _SEED_COUNT, core_count, rate, rate / core_count, ratio)
    if peer_rate:
        table.add_row("Stable-Baselines3", 1, 1, peer_rate, peer_rate, 1.0)
    yield table


def _build_settings(step_count: int) -> dict[str, Any]:
    """Return the scenario, shortened so that at least nine tenths of its steps train."""
    table = load_built_in_scenarios()[_SCENARIO]
    learning_starts = min(table["dqn"]["learning_starts"], step_count // 10)
    return {
        "base": _SCENARIO,
        "steps": step_count,
        "evaluation": {"every_steps": 0},
        "exploration": {"steps": step_count // 2},
        "dqn": {"learning_starts": learning_starts},
    }


def _measure_peer_rate(settings: Mapping[str, Any]) -> float:
    import torch
    from stable_baselines3 import DQN

    torch.set_num_threads(1)
    table = load_built_in_scenarios()[_SCENARIO]
    dqn, exploration = table["dqn"] | settings["dqn"], table["exploration"]
    model = DQN(
        "MlpPolicy",
        table["world"]["env"],
        learning_rate=dqn["rate"],
        buffer_size=dqn["replay_size"],
        learning_starts=dqn["learning_starts"],
        batch_size=dqn["batch_size"],
        gamma=dqn["discount"],
        train_freq=dqn["train_every"],
        target_update_interval=dqn["target_every"],
        exploration_fraction=settings["exploration"]["steps"] / settings["steps"],
        exploration_initial_eps=exploration["start"],
        exploration_final_eps=exploration["floor"],
        policy_kwargs={"net_arch": dqn["hidden"]},
        seed=0,
        device="cpu",
    )
    start_time = perf_counter()
    model.learn(settings["steps"])
    return model.num_timesteps / (perf_counter() - start_time)
