"""The rows of every message on the minefield, and the codes in them."""

from broker.message import row_type
from broker.protocol.kinds import Kind

# The outcome of a tank's last step. TARGET and all later codes end its mission.
FIRST, MOVING, TARGET, MINE, COLLISION, CAPTURE, TIMEOUT = range(7)
EVENTS = ("first", "moving", "target", "mine", "collision", "capture", "timeout")
# What occupies a cell. SELF marks the student among the poses that it sends its teacher.
NAVIGATOR, PREDATOR, SELF, MINE_CELL, TARGET_CELL = range(5)

ACTIONS = 5
RAYS = 5
# Senses are sonar readings and then a bearing. A navigator has three sonars, in this order.
MINE_SONAR, NAVIGATOR_SONAR, PREDATOR_SONAR = 0, RAYS, 2 * RAYS
NAVIGATOR_SENSES, PREDATOR_SENSES = 3 * RAYS + 1, RAYS + 1
NAVIGATOR_STATE, PREDATOR_STATE = 6 * RAYS + 8, 2 * RAYS + 8

_POSE = {"x": "u1", "y": "u1", "heading": "u1"}
_NAVIGATOR_SENSES, _PREDATOR_SENSES = ("u1", NAVIGATOR_SENSES), ("u1", PREDATOR_SENSES)

# World to actor. `legal` has bit a set if action a is allowed; `action` is the one last played.
OBSERVE = row_type(
    stage="u1",
    episode="<u4",
    event="u1",
    action="u1",
    reward="<f4",
    **_POSE,
    legal="u1",
    senses=_NAVIGATOR_SENSES,
)
PREDATOR_OBSERVE = row_type(event="u1", captures="u1", legal="u1", senses=_PREDATOR_SENSES)
SWITCH = row_type()  # tells a predator to play its later policy
# `nearby` and `opponent`. `final` marks the poses that go with a mission's last observation.
POSE = row_type(role="u1", index="u1", **_POSE, final="u1")
# Only logged.
PLACEMENT = row_type(stage="u1", episode="<u4", role="u1", index="<u2", **_POSE)

# Actor to actor.
ASK = row_type(legal="u1", senses=_NAVIGATOR_SENSES)
ADVICE = row_type(action="u1", value="<f4")
PREDICTION = row_type(predator="u1", answers=("u1", ACTIONS))  # its answer to each move
FITNESS = row_type(fitness="<f8")
INTENT = row_type(x="u1", y="u1")
# In `tuples` the value is a Q to adopt; in `endings`, a target to step towards.
TUPLE = row_type(senses=_NAVIGATOR_SENSES, action="u1", value="<f4")
DEMONSTRATION = row_type(legal="u1", senses=_PREDATOR_SENSES, action="u1", reward="<f4")
SHARE = row_type(candidate="<u2")
# One FALCON category. A predator's weights fill only the start of the field.
MODEL = row_type(action="u1", weights=("<f4", NAVIGATOR_STATE), reward=("<f8", 2))

# A student sends its messages in this order.
KINDS = (
    Kind("model", MODEL, urgent=True, spared=True),
    Kind("tuples", TUPLE, teaches=True),
    Kind("endings", TUPLE, teaches=True),
    Kind("fitness", FITNESS),
    Kind("ask", ASK, urgent=True),
    Kind("opponent", POSE, urgent=True),
    Kind("advice", ADVICE, perishable=True, teaches=True),
    Kind("prediction", PREDICTION, perishable=True),
    Kind("intent", INTENT, perishable=True),
    Kind("demonstrations", DEMONSTRATION),
    Kind("share", SHARE),
)
BETWEEN_AGENTS = {kind.name: kind.row for kind in KINDS}
