"""The scaling, the coarse code, the validation and the size of observations."""

import numpy as np
import polars as pl
import pytest
from gymnasium import spaces

import memefield
from agents.external.features import FeatureEncoder
from broker.errors import BadInput, RunFailed
from memefield.studies.definition import load_study
from memefield.studies.partitioning import partition_into_runs
from tests.world.external import tutorial_worlds as worlds
from world.external.environments import describe_space
from world.protocol.observation_ranges import (
    CoarseCoder,
    ObservationReader,
    measure_ranges,
    squash,
)
from world.user_code.bindings import bind_code

MLP = {"learner.kind": "mlp", "samples": 50, "learner.discount": 0.0}


class Screen(worlds.Bandit):
    observation_space = spaces.Box(0, 255, (84, 84, 4), np.uint8)

    def reset(self, seed=None, options=None):
        return self.observation_space.low, {}

    def step(self, action):
        return self.observation_space.high, 0.0, True, False, {}


def test_squash_is_linear_in_the_observed_range_and_logarithmic_beyond():
    z = np.array([0, -0.5, 1, np.e, -(np.e**2)])
    assert squash(z) == pytest.approx([0, -0.75, 1.5, 2.25, -2.5])


def test_lane_with_no_observed_range_has_the_features_of_release_0_2_0():
    encoder = FeatureEncoder(describe_space(worlds.Signal.observation_space), 2)
    encoder.set_range(1, [[1e9, 0], [1e9 + 1, 4]])
    states = np.zeros(2, [("lane", "i4"), ("senses", "u1", 16), ("state", "f4", 2)])
    states["lane"], states["senses"] = [0, 1], np.array([1e9 + 1, 1.0]).view(np.uint8)
    encoder.write_states(states)
    assert np.allclose(states["state"], [np.log([1e9 + 2, 2]), [1.5, -0.75]])


@pytest.fixture(scope="module")
def trained_path(tmp_path_factory):
    settings = MLP | {"episodes": 60, "minds.save": True}
    path = tmp_path_factory.mktemp("signal") / "run"
    memefield.run("external", world=worlds.Signal, settings=settings, out=path, in_process=True)
    return path


@pytest.mark.parametrize("use", ["evaluate", "mentor"])
def test_signal_on_a_large_level_is_learned_and_its_scaling_is_saved(
    run_external, trained_path, use
):
    def create_with_outlier(is_earlier=False):
        """Random play begins with the seed 0, so this world's own scaling would hide the bit."""

        class WideSignal(worlds.Signal):
            def reset(self, seed=None, options=None):
                self.level = 1e9 * (seed != 0)
                return super().reset(seed=seed)

        return WideSignal()

    settings = {"minds": {"load": str(trained_path), "use": use}, "exploration.floor": 0.0}
    settings |= {"learner.kind": "mlp"}
    if use == "mentor":
        stages = [{"args": {"is_earlier": True}}]
        settings |= MLP | {"curriculum": {"stages": stages, "phi": 1.0}, "exploration.start": 0.0}
    assert run_external(create_with_outlier, settings).episodes["return"].to_list() == [10] * 12


def test_visits_are_counted_over_a_coarse_code_of_float_observations(run_external):
    settings = MLP | {"episodes": 30, "world.copies": 2, "transfer.method": "adhoc-visit"}
    rows = run_external(worlds.Signal, settings).costs.group_by("kind").agg(pl.sum("rows"))
    counts = dict(rows.rows())
    assert 30 < counts["advice"] < counts["ask"] < 400  # exact counts give 600 questions, no advice


def test_coarse_code_has_16_cells_for_one_quantity_and_none_if_observations_recur():
    space = describe_space(spaces.Box(-np.inf, np.inf, (1,), np.float64))
    senses = np.linspace(100, 116, 33)[:, None].view(np.uint8)
    ranges = {key: np.array(value) for key, value in measure_ranges(space, senses).items()}
    codes = CoarseCoder(ObservationReader(space)).encode(senses[1::2], *ranges.values())
    assert codes.ravel().tolist() == [*range(16)]
    assert "coordinates" not in measure_ranges(space, senses.repeat(2, axis=0))


def test_nan_stops_the_run_with_its_lane_step_and_index(run_external):
    with pytest.raises(
        RunFailed, match=r"nan at index 1 .* agent-0 in lane 0, episode 199, step 3"
    ):
        run_external(worlds.Signal, MLP | {"episodes": 200, "world.args.nan_episode": 200})


def test_large_observations_limit_the_lanes_of_a_run_and_divide_a_study(run_external, tmp_path):
    with pytest.raises(BadInput, match="30 lanes of observations this large"):
        run_external(Screen, {"learner.kind": "mlp"}, seeds="0-29")
    (path := tmp_path / "study.toml").write_text(
        'seeds = "0-29"\n[[conditions]]\nbase = "external"\n'
        'world.env = "screen"\nlearner.kind = "mlp"'
    )
    study = load_study(path, code=bind_code({"screen": Screen}))
    # One lane's batch has 600 x 28,224 x 4 bytes = 68 MB, which a checkpoint copies twice.
    assert len(partition_into_runs(study.conditions, 1)) == 30
