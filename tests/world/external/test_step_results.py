"""Values from `step` that follow another library's convention, or that are not in their space."""

import numpy as np
import pytest
from gymnasium import spaces

from broker.errors import BadInput
from tests.world.external.tutorial_worlds import Bandit, Prison


class AdditiveMaskBandit(Bandit):
    def action_masks(self):
        return np.array([0, -np.inf])


class FractionalBandit(Bandit):
    observation_space = spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        return 1.5, {}


class RllibPrison(Prison):
    """Keeps `agents`, and ends the episode only through the key `__all__` of `flag_name`."""

    def __init__(self, flag_name):
        super().__init__()
        self.flag_name = flag_name

    def step(self, actions):
        flags = ({"__all__": self.flag_name == name} for name in ("terminated", "truncated"))
        return {agent: [0] for agent in actions}, dict.fromkeys(actions, 1), *flags, {}


def test_additive_mask_is_refused(run_external):
    with pytest.raises(BadInput, match="mask with the entry -inf; expected 1 or True"):
        run_external(AdditiveMaskBandit)


@pytest.mark.parametrize("uses_masks", [False, True])
def test_fractional_discrete_observation_is_refused(run_external, uses_masks):
    with pytest.raises(BadInput, match=r"observation 1\.5 is outside its space"):
        run_external(FractionalBandit, {} if uses_masks else {"world.masks": False})


@pytest.mark.parametrize("flag_name", ["terminated", "truncated"])
def test_all_key_ends_the_episode_of_every_agent(run_external, flag_name):
    results = run_external(RllibPrison, {"world.args.flag_name": flag_name})
    assert results.episodes.select("outcome", "return").unique().rows() == [(flag_name, 1)]
