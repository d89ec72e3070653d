"""Checks that the predators' agents are consistent with the navigators' opponent models."""

from collections.abc import Mapping

from world.minefield.settings import MinefieldScenario

MODEL_SOURCE = "predator-0"


def find_true_model_conflict(scenario: MinefieldScenario, agent_names: Mapping[str, str]) -> str:
    """Return an error message if the candidate "true" does not fit every predator, or else "".

    "true" is the model of one predator, so `agent_names` must map all predators to the same agent.
    """
    if "true" not in scenario.prediction.candidates:
        return ""
    for index in range(1, scenario.roles()["predator"]):
        if agent_names.get(seat := f"predator-{index}") != agent_names.get(MODEL_SOURCE):
            return (
                f'{seat} is played by another agent than {MODEL_SOURCE}, whose model is "true" in '
                f"prediction.candidates, so that model is not true of {seat}; give all predators "
                "one agent, or have navigators learn a model of each, as in --set "
                "prediction.candidates=[0.5]"
            )
    return ""
