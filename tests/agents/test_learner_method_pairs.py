"""Every built-in learner with every built-in method, in both games."""

import pytest

from broker.errors import BadInput
from world.config.plan import Plan
from world.learners import LEARNERS
from world.scenarios.loading import load_plan
from world.transfer import METHODS

GAMES = {
    "conv": {"episodes": 30, "samples": 40, "curriculum.episodes": 10, "world.size": 6}
    | {"world.mines": 1, "world.predators": 1, "predator.drill_episodes": 20},
    "attack-e2": {"batches": 8, "samples": 40, "boards": 4},
}
CURRICULA = {"conv": "remove-predator", "attack-e2": "remove-attacker"}


def list_conditions(game, teacher):
    """Yield the label and the settings of each method and add-on."""
    teacher_settings = {"minds.load": str(teacher.path), "minds.use": "teacher"}
    for name, method in METHODS.items():
        needs_teacher = method.requirement == "a teacher"
        if name != "none":
            yield name, {"transfer.method": name} | (teacher_settings if needs_teacher else {})
    yield "curriculum", {"curriculum.rule": CURRICULA[game], "curriculum.phi": 1.0}
    yield "reuse", {"transfer": {"method": "early", "reuse": True, "budget": 30}} | teacher_settings
    yield "endings", {"transfer.endings": True}
    yield "intents", {"transfer.intents": True}


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_method_changes_play_or_is_refused_with_its_reason(play, game, learner):
    shared = GAMES[game] | {"learner.kind": learner, "clock.talk_rounds": 1, "seeds": "0-1"}
    shared |= (
        {"table.initial_q": 0.5} if learner == "table" else {}
    )  # so that its values soon differ
    if learner == "dqn":  # so that it trains within these few steps
        shared["dqn"] = {"hidden": [8], "batch_size": 8, "learning_starts": 10, "target_every": 10}
    teacher = play(game, shared | {"minds.save": True}, log="none")
    scenarios, refused = [], {}
    for label, settings in list_conditions(game, teacher):
        try:
            scenarios += load_plan(game, shared | settings | {"label": label}).scenarios
        except BadInput as error:
            refused[label] = str(error)
    partner_methods = {name for name, method in METHODS.items() if method.requirement == "partners"}
    assert set(refused) == (set() if game == "conv" else partner_methods | {"endings", "intents"})
    assert all("needs partners" in reason for reason in refused.values())

    baseline = [lane["fingerprint"] for lane in teacher.read_summary()["lanes"]]
    lanes = play(Plan(scenarios), log="none").read_summary()["lanes"]
    for scenario in scenarios:
        condition_lanes = [lane for lane in lanes if lane["label"] == scenario.label]
        assert [lane["fingerprint"] for lane in condition_lanes] != baseline, scenario.label
        pieces = sum(
            seat.get("advice_used", 0)
            for lane in condition_lanes
            for seat in lane["seats"].values()
        )
        assert (pieces > 0) == (scenario.label != "intents"), scenario.label
