"""The GameSpec of the minefield."""

from pathlib import Path

from world.games import STUDENT, GameSpec, Role
from world.minefield import rows
from world.protocol.step_budget import UNFINISHED, UNFINISHED_NOTE

SPEC = GameSpec(
    scenarios=Path(__file__).with_name("scenarios.toml").read_text("utf-8"),
    scenario="world.minefield.settings:MinefieldScenario",
    game="world.minefield.game:Minefield",
    roles={
        "navigator": Role(
            STUDENT,
            "etl",
            {"observe": rows.OBSERVE, "nearby": rows.POSE},
            "agents.minefield.views:NavigatorViews",
        ),
        "predator": Role(
            "agents.minefield.predator:Predator",
            "conv",
            {"observe": rows.PREDATOR_OBSERVE, "switch": rows.SWITCH},
            "agents.minefield.views:PredatorViews",
        ),
        "mentor": Role(
            STUDENT,
            "minefield-curriculum",
            views="agents.minefield.views:NavigatorViews",
        ),
    },
    perception="agents.minefield.perception:SonarPerception",
    components={
        "curriculum": "agents.minefield.curriculum:MinefieldCurriculum",
        "intents": "agents.minefield.intents:Intents",
        "demonstrator": "agents.minefield.demonstrations:Demonstrator",
        "forecaster": "agents.minefield.forward_model:create_forecaster",
    },
    kinds=rows.KINDS,
    step_game="world.minefield.step_game:StepCountingMinefield",
    notes={"placement": rows.PLACEMENT, UNFINISHED: UNFINISHED_NOTE},
    episode_start_note="placement",
    episode_unit="missions",
    failures=rows.EVENTS[rows.MINE :],
    smoke_test_overrides={"episodes": 20, "curriculum.episodes": 5, "predator.drill_episodes": 100},
    replay="memefield.replays.games.minefield",
    look="memefield.replays.games.renderers.minefield",
    seating_check="world.minefield.seating:find_true_model_conflict",
)
