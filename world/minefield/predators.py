"""The predators' settings, and which predator supplies the data from which each is modelled."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from world.config.scenario import Settings
from world.games import get_role
from world.learners import Vigilance
from world.prediction import needs_demonstrations

type Policy = Literal["falcon", "chase", "flank"]


class PredatorSettings(Settings):
    vigilance: Vigilance = Field(default=[0.2, 0.2, 0.5])
    """Vigilance of a predator's FALCON."""
    drill_episodes: int = Field(default=2000, ge=0, le=100_000)
    """Missions against random walkers before the run."""
    demonstrations: int = Field(default=3000, ge=1, le=100_000)
    """Greedy steps after the drill, recorded for navigators to train models on."""
    policies: list[Policy] = Field(default=["falcon"], min_length=1, max_length=64)
    """By seat, repeated if too few: the drilled "falcon", "chase", which heads for the nearest
    navigator, or "flank", which aims 45 degrees to the right of it."""
    later_policies: list[Policy] = Field(default=[], max_length=64)
    """The policies from switch_episode on. No navigator is told of the switch."""
    switch_episode: int = Field(default=0, ge=0, le=10_000_000)
    """The mission of the last stage from which predators play later_policies; 0 for never."""

    @model_validator(mode="after")
    def _check_switch(self) -> Self:
        if bool(self.later_policies) != bool(self.switch_episode):
            raise ValueError(
                "a switch of policy needs both predator.later_policies and "
                f"predator.switch_episode > 0; got {self.later_policies} and {self.switch_episode}"
            )
        return self

    def get_policies(self, index: int) -> tuple[str, str]:
        """Return the first and the last policy of the built-in predator with this `index`."""
        later_policies = self.later_policies or self.policies
        return (
            self.policies[index % len(self.policies)],
            later_policies[index % len(later_policies)],
        )


def list_model_sources(scenario: Any) -> list[str]:
    """Return, by predator, the seat that sends its `demonstrations` and its `model`.

    Built-in predators with the same policies act alike, so the first speaks for all of them.
    A custom agent speaks for itself alone.
    """
    first_seats: dict[Any, str] = {}
    sources = []
    for index in range(scenario.roles()["predator"]):
        seat = f"predator-{index}"
        key = seat if scenario.get_agent_name(seat) else scenario.predator.get_policies(index)
        sources.append(first_seats.setdefault(scenario.prediction.per_predator and key, seat))
    return sources


def migrate_shared_models(table: dict[str, Any]) -> None:
    """Until format 3, predator-0 supplied every model. Keep that in a run that depends on it."""
    match table:  # only a table that a run stored has all of these
        case {
            "agents": dict(agents),
            "prediction": {"candidates": list(models), "sweep": sweep, "mlp_epochs": _} as stored,
        }:
            custom_roles = {get_role(key) for key, name in agents.items() if name}
            is_learned = sweep or any(map(needs_demonstrations, models))
            if (custom_roles and is_learned) or ("predator" in custom_roles and models):
                table["prediction"] = {"per_predator": False, **stored}
