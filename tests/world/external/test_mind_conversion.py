"""A saved mind keeps every action value in another external environment, or is refused."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import memefield
from agents.actor import ActorConfig
from agents.student.actor import Student
from broker.errors import BadInput
from memefield.studies.definition import load_study
from world.protocol.observation_codec import make_encoder
from world.scenarios.loading import load_plan, parse_overrides
from world.storage.minds import load_initial_minds
from world.user_code.bindings import bind_code

CELLS = range(5)
INT64_BOX = Box(0, 9, (1,), np.int64)
LEARNER_SETTINGS = {
    "table": {"learner.kind": "table"},
    "mlp": {"learner.kind": "mlp", "samples": 10},
    "dqn": {"learner.kind": "dqn", "dqn.learning_starts": 10, "dqn.batch_size": 8},
    "falcon": {"learner.kind": "falcon", "falcon.vigilance": [1.0, 1.0, 1.0]},
}


def define_world(space, observe=lambda cell: [cell], reward=1.0, action_count=2):
    """Return a corridor of five cells, whose observation of a cell is `observe(cell)`."""

    class Corridor(gymnasium.Env):
        observation_space, action_space = space, Discrete(action_count)
        observe_cell = staticmethod(observe)

        def reset(self, seed=None, options=None):
            self.cell = 0
            return observe(self.cell), {}

        def step(self, action):
            self.cell = max(self.cell + (1 if action else -1), 0)
            is_goal = self.cell == CELLS[-1]
            return observe(self.cell), reward * is_goal, is_goal, False, {}

    return Corridor


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    def train(world, kind):
        settings = {"episodes": 20, "world.steps": 20, "exploration.start": 0.9, "minds.save": True}
        output_directory = tmp_path_factory.mktemp("minds")
        settings |= LEARNER_SETTINGS[kind]
        return memefield.run(
            "external", world=world, settings=settings, out=output_directory, log="none"
        ).path

    return train


def load_minds(world, kind, run_directory, settings=None):
    overrides = {"world.env": "custom", "world.steps": 20, "minds.load": str(run_directory)}
    overrides |= {"learner.kind": kind} | (settings or {})
    plan = load_plan("external", overrides, bind_code({"custom": world}))
    return plan, load_initial_minds(plan)["agent-0"]


def compute_values(world, kind, run_directory, settings=None):
    """Return [cell, action] as a real student values them in `world`, after loading its mind."""
    plan, minds = load_minds(world, kind, run_directory, settings)
    components = Student(
        ActorConfig.from_welcome(plan.build_welcome("agent-0") | {"minds": minds})
    ).components
    encode = make_encoder(plan.scenarios[0].environment_info.teams[0].observation)
    states = np.zeros(len(CELLS), components.perception.step_type)
    states["senses"] = [list(encode(world.observe_cell(cell))) for cell in CELLS]
    states["legal"] = True
    components.perception.perceive(states)
    return components.learner.values(states)


@pytest.fixture(scope="module")
def int64_minds(train):
    return {kind: train(define_world(INT64_BOX), kind) for kind in LEARNER_SETTINGS}


@pytest.mark.parametrize(
    ("kind", "world"),
    [
        ("table", define_world(Box(0, 9, (1,), np.float64))),
        ("table", define_world(Box(0, 9, (1,), np.uint8))),
        ("table", define_world(Discrete(10), int)),
        ("table", define_world(Box(-3, 20, (1,), np.int64))),
        ("falcon", define_world(Box(0, 9, (1,), np.float64))),
        ("mlp", define_world(Box(0, 9, (1,), np.float64))),
        ("mlp", define_world(INT64_BOX, reward=7.0)),
        ("dqn", define_world(Box(-3, 20, (1,), np.float64))),
    ],
)
def test_loaded_mind_keeps_its_action_values(int64_minds, kind, world):
    expected = compute_values(define_world(INT64_BOX), kind, int64_minds[kind])
    assert len(np.unique(expected)) > 2
    assert compute_values(world, kind, int64_minds[kind]) == pytest.approx(expected, abs=1e-5)


def test_table_converts_every_observation_element(train):
    def observe(cell):
        return [cell // 2, cell % 2 - 1]

    saved_world = define_world(MultiDiscrete([3, 2], np.int32, start=[0, -1]), observe)
    target_world = define_world(Box(np.float32([0, -1]), np.float32([2, 0])), observe)
    run_directory = train(saved_world, "table")
    expected = compute_values(saved_world, "table", run_directory)
    assert (expected[:-1, 1] > 0).all()
    assert (compute_values(target_world, "table", run_directory) == expected).all()


@pytest.mark.parametrize(
    ("kinds", "world", "message"),
    [
        (LEARNER_SETTINGS, define_world(INT64_BOX, action_count=3), "has 2 actions; expected 3"),
        (LEARNER_SETTINGS, define_world(Discrete(5), int), r"high=9\.0\); expected Discrete"),
        (LEARNER_SETTINGS, define_world(Box(10, 19, (1,)), lambda cell: [cell + 10]), "low=10"),
        (
            LEARNER_SETTINGS,
            define_world(Box(0, 9, (2,)), lambda cell: [cell, cell]),
            r"shape=\[2\]",
        ),
        (["dqn"], define_world(Discrete(10), int), "expected Discrete"),
        (["mlp", "falcon"], define_world(Box(0, 20, (1,), np.int64)), "high=20"),
        (["falcon"], define_world(INT64_BOX, reward=7.0), r"Set world.returns = \[0.0, 10.0"),
    ],
)
def test_mind_without_exact_conversion_is_refused(int64_minds, kinds, world, message):
    for kind in kinds:
        with pytest.raises(BadInput, match=f"agent-0 does not fit agent-0: .*{message}"):
            load_minds(world, kind, int64_minds[kind])


def test_falcon_loads_with_the_returns_that_the_error_suggests(int64_minds):
    world, run_directory = define_world(INT64_BOX, reward=7.0), int64_minds["falcon"]
    with pytest.raises(BadInput) as error:
        load_minds(world, "falcon", run_directory)
    settings = parse_overrides([str(error.value).rpartition("Set ")[2]])
    expected = compute_values(define_world(INT64_BOX), "falcon", run_directory)
    assert (compute_values(world, "falcon", run_directory, settings) == expected).all()


@pytest.mark.parametrize(
    ("saved_space", "target_space", "scale"),
    [
        (Box(0, 9, (1,), np.float64), Box(0, 9, (1,), np.float32), 0.1),
        (Box(0, 900, (1,), np.int64), Box(0, 255, (1,), np.uint8), 100),
        (Box(0, 2**23, (1,), np.int64), Box(0, 2**23, (1,), np.int32), 1),
    ],
    ids=["fractional states", "states beyond the dtype", "too many states"],
)
def test_table_with_unconvertible_states_is_refused(train, saved_space, target_space, scale):
    run_directory = train(define_world(saved_space, lambda cell: [cell * scale]), "table")
    with pytest.raises(BadInput, match="A table converts only if"):
        load_minds(define_world(target_space), "table", run_directory)


def test_dict_with_other_keys_is_refused(train):
    def define_dict_world(key):
        return define_world(Dict({key: INT64_BOX}), lambda cell: {key: [cell]})

    with pytest.raises(BadInput, match=r"observes Dict\(x=Box.*expected Dict\(y=Box"):
        load_minds(define_dict_world("y"), "table", train(define_dict_world("x"), "table"))


def test_study_refuses_incompatible_mind_before_training(tmp_path):
    (path := tmp_path / "study.toml").write_text(
        'settings = { base = "external", learner.kind = "mlp" }\n'
        '[[conditions]]\nlabel = "a"\nworld.env = "narrow"\n'
        '[[conditions]]\nlabel = "b"\nworld.env = "wide"\nminds_from = "a"\n'
    )
    code = bind_code({"narrow": define_world(INT64_BOX), "wide": define_world(Box(0, 20, (1,)))})
    with pytest.raises(BadInput, match="minds_from = 'a': the mind of agent-0 does not fit"):
        load_study(path, code=code)
