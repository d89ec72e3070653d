import numpy as np
import pytest

from agents.actor import ActorConfig
from agents.core.errors import AgentFault
from agents.learners.mlp import network as mlp
from agents.learners.mlp.dot import dot
from agents.student.actor import Student
from world.scenarios.loading import load_plan


def compute_reference_value(parameters, inputs):
    """Return the network's output in float64, by the formula in its module's docstring."""
    units = parameters[:-1].reshape(-1, len(inputs) + 2)
    sums = np.clip(units[:, :-2] @ inputs + units[:, -2:-1], -3, 3)
    return units[:, -1] @ (sums * (27 + sums**2) / (27 + 9 * sums**2)) + parameters[-1]


def draw_uniform(seed, *shape):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def test_action_values_equal_the_output_for_one_hot_inputs():
    parameters, states = draw_uniform(0, mlp.count_parameters(13, 19)), draw_uniform(1, 8, 37)
    values = np.empty((5, 37), np.float32)
    mlp.compute_action_values(parameters, states, values)
    for action in range(5):
        inputs = np.vstack([states, np.tile(np.eye(5)[:, [action]], 37)])
        assert values[action] == pytest.approx(
            compute_reference_value(parameters.astype(float), inputs), abs=1e-5
        )


@pytest.mark.parametrize(("width", "hidden", "samples"), [(7, 7, 5), (9, 10, 128), (13, 19, 600)])
def test_gradient_matches_finite_differences(width, hidden, samples):
    parameters = draw_uniform(0, mlp.count_parameters(width, hidden))
    inputs, targets = draw_uniform(1, width, samples), draw_uniform(2, samples)
    gradient = np.empty_like(parameters)
    mlp.compute_loss_gradient(parameters, inputs, targets, gradient)

    def compute_loss(delta):
        return np.mean((compute_reference_value(parameters + delta, inputs) - targets) ** 2) / 2

    expected = [
        (compute_loss(delta) - compute_loss(-delta)) / 2e-6
        for delta in 1e-6 * np.eye(len(parameters))
    ]
    assert gradient == pytest.approx(expected, abs=1e-5)


def test_first_adam_step_moves_each_parameter_by_the_rate():
    parameters, adam = np.zeros(3, np.float32), mlp.Adam(*np.zeros((2, 3), np.float32))
    mlp.apply_adam_step(parameters, np.float32([5, -0.1, 0]), adam, 0.02, 1)
    assert parameters == pytest.approx([-0.02, 0.02, 0], abs=1e-6)


def test_rprop_step_grows_and_skips_an_update_after_a_sign_change():
    parameters = np.zeros(2, np.float32)
    rprop = mlp.Rprop(np.full(2, 0.01, np.float32), np.zeros(2, np.float32))
    for gradient in ([3, 3], [7, -7], [1, -1]):
        mlp.apply_rprop_step(parameters, np.float32(gradient), rprop)
    assert parameters == pytest.approx([-0.01 - 0.012 - 0.0144, -0.01 + 0.005])


def test_dot_product_adds_in_the_documented_order():
    left, right = draw_uniform(0, 133), draw_uniform(1, 133)
    sums = sum((left * right)[:128].reshape(8, 16))
    while len(sums) > 1:
        sums = sums[: len(sums) // 2] + sums[len(sums) // 2 :]
    assert dot(left, right) == sum((left * right)[128:], sums[0])


def test_values_equal_float32_arithmetic_exactly():
    """So nothing is reordered, fused or approximated, and every compilation agrees."""
    parameters, states = draw_uniform(0, mlp.count_parameters(2, 1)), 4 * draw_uniform(1, 1, 200)
    weight, action_weight, bias, output_weight, output_bias = parameters
    values = np.empty((1, 200), np.float32)
    mlp.compute_action_values(parameters, states, values)
    x = np.clip(bias + weight * states + action_weight, -3, 3)
    assert (values == output_bias + output_weight * (x * (27 + x * x) / (27 + 9 * x * x))).all()


def test_mind_of_another_size_raises():
    config = ActorConfig.from_welcome(load_plan("attack-e1").build_welcome("learner-0"))
    with pytest.raises(AgentFault, match=r"has 252 bytes; expected 256 .* 64 parameters"):
        Student(config).components.learner.begin(0, 0, bytes(4 * 63))
