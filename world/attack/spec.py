"""The GameSpec of attack avoidance."""

from pathlib import Path

from world.attack import rows
from world.games import STUDENT, GameSpec, Role

SPEC = GameSpec(
    scenarios=Path(__file__).with_name("scenarios.toml").read_text("utf-8"),
    scenario="world.attack.settings:AttackScenario",
    game="world.attack.game:AttackAvoidance",
    roles={
        "learner": Role(
            STUDENT,
            "attack-e15",
            {"observe": rows.OBSERVE},
            "agents.attack.views:LearnerViews",
        ),
        "attacker": Role(
            "agents.attack.attacker:Attacker",
            "attack-e8",
            {"observe": rows.ATTACKER_OBSERVE},
            "agents.attack.views:AttackerViews",
        ),
        "mentor": Role(STUDENT, "attack-e15", views="agents.attack.views:LearnerViews"),
    },
    perception="agents.attack.perception:PositionPerception",
    components={"curriculum": "agents.attack.curriculum:AttackCurriculum"},
    kinds=rows.KINDS,
    notes={"ending": rows.ENDING, "batch": rows.BATCH},
    episode_start_note="batch",
    episode_unit="batches",
    failures=rows.EVENTS[rows.CAUGHT :],
    smoke_test_overrides={"batches": 3, "samples": 30, "boards": 3},
    replay="memefield.replays.games.attack",
    look="memefield.replays.games.renderers.attack",
)
