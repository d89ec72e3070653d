"""Times batch SARSA as in the curriculum paper, against a numpy implementation."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np

from agents.learners.mlp.network import (
    RPROP_DECREASE,
    RPROP_INCREASE,
    RPROP_MAX_STEP,
    RPROP_MIN_STEP,
)
from deploy.local.in_process import run_in_process
from memefield.benchmarks.harness.result_table import ResultTable
from world.attack.rows import ACTIONS
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory

SCENARIO = "attack-e8"
# The paper's hyperparameters, which are the scenario's defaults.
BATCH_SIZE, HIDDEN_SIZE, EPSILON, EPOCHS, INITIAL_STEP_SIZE = 600, 19, 0.1, 10, 0.01
# (board count, lane count, batch count)
_CASES = ((1, 1, 30), (60, 1, 600), (60, 30, 100))


def build_tables(scale: float) -> Iterator[ResultTable]:
    table = ResultTable(
        f"Batch SARSA against three attackers: {BATCH_SIZE} samples, then {EPOCHS} epochs of Rprop",
        ("boards", "lanes", "Memefield samples/s", "numpy samples/s", "times as fast"),
    )
    table.notes += [
        "Memefield is a whole in-process run, with its messages and ledger. The numpy loop plays",
        "all boards at once on the compiled vector environment, and would take lanes in turn.",
    ]
    with_numpy = all([table.check_peer("gymnasium"), table.check_peer("pettingzoo")])
    for board_count, lane_count, full_batch_count in _CASES:
        batch_count = max(round(full_batch_count * scale), 2)
        memefield_rate = _measure_memefield(board_count, lane_count, batch_count)
        numpy_rate = _measure_numpy(board_count, batch_count) if with_numpy else None
        table.add_row(
            board_count,
            lane_count,
            memefield_rate,
            numpy_rate,
            numpy_rate and memefield_rate / numpy_rate,
        )
    yield table


def _measure_memefield(board_count: int, lane_count: int, batch_count: int) -> float:
    settings = {"boards": board_count, "seeds": f"0-{lane_count - 1}", "batches": batch_count}
    plan = load_plan(SCENARIO, settings | {"learner.trainer": "rprop"})
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = RunDirectory.create(plan, Path(temporary_directory), "none")
        run_in_process(run_directory)
        return lane_count * batch_count * BATCH_SIZE / run_directory.read_summary()["wall_seconds"]


def _measure_numpy(board_count: int, batch_count: int) -> float:
    learner = NumpySarsa(board_count)
    learner.collect_batch()
    start_time = perf_counter()
    for _ in range(batch_count):
        learner.train_on_batch(*learner.collect_batch())
    return batch_count * BATCH_SIZE / (perf_counter() - start_time)


class NumpySarsa:
    """Batch SARSA in numpy. Autoreset steps count towards its rate, but are not trained on."""

    def __init__(self, board_count: int) -> None:
        from memefield.envs.attack_games import AttackGames

        self._board_count, self._rng = board_count, np.random.default_rng(0)
        self._games = AttackGames(board_count, SCENARIO, None)
        self._states, self._rewards, _ = self._games.reset(0)
        self._feature_count = self._states.shape[1]
        self._one_hot = np.eye(ACTIONS, dtype=np.float32)
        input_size = self._feature_count + ACTIONS
        self._parameters = self._rng.uniform(-0.5, 0.5, HIDDEN_SIZE * (input_size + 2) + 1).astype(
            "f4"
        )
        weights, self._biases, self._output_weights, self._output_bias = np.split(
            self._parameters, HIDDEN_SIZE * np.arange(input_size, input_size + 3)
        )
        self._weights = weights.reshape(input_size, HIDDEN_SIZE)
        self._actions, _ = self._select_actions()

    def _select_actions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each board's epsilon-greedy action, and the value of that action."""
        state_activations = self._states @ self._weights[: self._feature_count] + self._biases
        values = (
            np.tanh(state_activations[:, None] + self._weights[self._feature_count :])
            @ self._output_weights
        )
        samples = self._rng.random(self._board_count) / EPSILON
        actions = np.where(samples < 1, (samples * ACTIONS).astype(int), values.argmax(axis=1))
        return actions, values[np.arange(self._board_count), actions] + self._output_bias

    def collect_batch(self) -> tuple[np.ndarray, np.ndarray]:
        """Play one batch, and return its inputs [sample, input] and targets [sample]."""
        steps = []
        for _ in range(BATCH_SIZE // self._board_count):
            previous_step = self._states, self._actions, self._rewards
            self._states, self._rewards, _ = self._games.step(self._actions)
            self._actions, next_values = self._select_actions()
            steps.append((*previous_step, self._rewards, next_values))
        states, actions, previous_rewards, rewards, next_values = map(
            np.concatenate, zip(*steps, strict=True)
        )
        targets = np.where(rewards, rewards, next_values.clip(-1, 1)).astype("f4")
        return np.hstack([states, self._one_hot[actions]])[previous_rewards == 0], targets[
            previous_rewards == 0
        ]

    def train_on_batch(self, inputs: np.ndarray, targets: np.ndarray) -> float:
        """Run EPOCHS epochs of Rprop. Return the mean squared error before the last one."""
        step_sizes = np.full_like(self._parameters, INITIAL_STEP_SIZE)
        previous_signs = np.zeros_like(self._parameters)
        for _ in range(EPOCHS):
            hidden = np.tanh(inputs @ self._weights + self._biases)
            errors = hidden @ self._output_weights + self._output_bias - targets
            deltas = errors[:, None] * self._output_weights * (1 - hidden * hidden)
            gradients = inputs.T @ deltas, deltas.sum(axis=0), errors @ hidden, errors.sum()
            signs = np.sign(np.concatenate(gradients, axis=None))
            agreement = signs * previous_signs
            step_sizes *= np.where(
                agreement > 0, RPROP_INCREASE, np.where(agreement < 0, RPROP_DECREASE, 1)
            )
            step_sizes.clip(RPROP_MIN_STEP, RPROP_MAX_STEP, out=step_sizes)
            previous_signs = signs * (agreement >= 0)
            self._parameters -= previous_signs * step_sizes
        return float(errors @ errors / len(errors))
