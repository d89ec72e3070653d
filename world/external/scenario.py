"""The scenario class of an external environment: its settings, connected to the probe.

Imports are deferred, so that reading a stored scenario loads neither Gymnasium nor a kernel.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

from pydantic import Field

from broker.errors import BadInput
from world.dqn_memory import InputSize
from world.external.learner_defaults import ExternalExploration, apply_exploration_defaults
from world.external.settings import ExternalSettings, is_registered
from world.protocol.observation_codec import count_features


class ExternalScenario(ExternalSettings):
    exploration: ExternalExploration = Field(default_factory=ExternalExploration)

    def complete_from_code(self, code: Mapping[str, Any]) -> Self:
        """Return the scenario with `found` set, probing the environment unless that is current."""
        if self.found and self.found.of == self.compute_env_digest() and self.world.env not in code:
            return apply_exploration_defaults(self)
        from world.external.probe import complete_scenario

        return apply_exploration_defaults(complete_scenario(self, code))

    def get_input_size(self, seat: str) -> InputSize | None:
        if not (description := self.describe_mind(seat)):
            return None
        action_count, state_bytes = description["widths"]
        return InputSize(state_bytes, count_features(description["observation"]), action_count)

    def lacks_world(self, bound: Collection[str]) -> bool:
        from world.external.environments import is_installed

        env_name = self.world.env
        if is_registered(env_name):
            return not (self.environment_info.repeats and is_installed(env_name))
        return env_name not in bound

    def build_mind_converter(
        self, seat: str, saved_description: Mapping[str, Any]
    ) -> Callable[[bytes], bytes]:
        if not self.found:  # a study that is read, not played
            return bytes
        if not saved_description:
            raise BadInput(
                "its observation space is unknown; release 0.2.0 stored that in the run's "
                "scenario.toml, so restore that file"
            )
        from world.external.mind_conversion import build_converter

        return build_converter(self.learner.kind, saved_description, self.describe_mind(seat))
