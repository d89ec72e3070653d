"""The built-in games as environments: PettingZoo's API for the minefield, Gymnasium's for attack.

Importing this package registers `AttackAvoidance-v0` with Gymnasium.
"""

import sys
from importlib.util import find_spec

if not find_spec("pettingzoo"):
    raise ImportError(
        "memefield.envs needs PettingZoo, which supports no Python after 3.14; "
        "install Memefield under Python 3.14 with pip install '.[envs]'"
        if sys.version_info >= (3, 15)
        else "memefield.envs needs PettingZoo; in Memefield's checkout, run pip install '.[envs]'"
    )

import gymnasium

gymnasium.register(
    "AttackAvoidance-v0",
    entry_point="memefield.envs.attack_v0:AttackAvoidanceEnv",
    vector_entry_point="memefield.envs.attack_v0:AttackAvoidanceVectorEnv",
)
