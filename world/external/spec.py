"""The GameSpec of external environments."""

from pathlib import Path

from world.external import rows
from world.games import STUDENT, GameSpec, Role
from world.protocol.step_budget import UNFINISHED, UNFINISHED_NOTE

# The widths of 0 are placeholders: each scenario supplies the dtype for its spaces.
_AGENT_ROLE = Role(
    STUDENT,
    "taxi",
    {"observe": rows.build_observe_dtype(0, 0)},
    "agents.external.views:ObservationViews",
)

SPEC = GameSpec(
    scenarios=Path(__file__).with_name("scenarios.toml").read_text("utf-8"),
    scenario="world.external.scenario:ExternalScenario",
    game="world.external.game:ExternalGame",
    roles={"agent": _AGENT_ROLE, "mentor": _AGENT_ROLE._replace(rows={})},
    perception="agents.external.perception:ObservationPerception",
    step_game="world.external.step_game:StepCountingExternalGame",
    notes={"beginning": rows.BEGINNING, UNFINISHED: UNFINISHED_NOTE},
    episode_start_note="beginning",
    failures=rows.OUTCOMES[1:],
    smoke_test_overrides={
        "episodes": 10,
        "curriculum.episodes": 3,
        "world.steps": 30,
        "evaluation.every": 1,
        "evaluation.episodes": 1,
    },
    replay="memefield.replays.games.external",
    look="memefield.replays.games.renderers.external",
    frame_capture="memefield.replays.games.external.frame_capture:capture_frames",
    fallback_role="agent",
)
