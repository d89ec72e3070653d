"""Programs that follow the docs of release 0.2.0 play as they did, also from its saved minds."""

from copy import deepcopy

import pytest

import memefield
from tests.release.v0_2_0.outcomes import EXPECTED, get_outcome

pytestmark = pytest.mark.usefixtures("in_0_2_0_directory")

# Release 0.2.0 accepted these and ignored them. Now they are refused.
KEYS_WITHOUT_EFFECT = {"mlp minds to evaluate": ["samples"]}


@pytest.mark.parametrize("name", EXPECTED["programs"])
def test_program_plays_as_in_the_release(name):
    case = EXPECTED["programs"][name]
    has_command = "command:" in str(case["arguments"])
    arguments = deepcopy(case["arguments"])
    for key in KEYS_WITHOUT_EFFECT.get(name, ()):
        del arguments["settings"][key]
    results = memefield.run(**arguments, log="none", in_process=not has_command)
    assert get_outcome(results) == case["outcome"]
