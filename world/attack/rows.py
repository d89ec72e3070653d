"""The rows of every message in attack avoidance, and the codes in them."""

from broker.message import row_type
from broker.protocol.kinds import Kind

# The learner stands on one of 12 x 12 cells, with y counted upwards. An attacker stands on one
# of 36 x 33 points, three to a cell each way, so it never enters the top row.
CELLS, POINTS_PER_CELL = 12, 3
TOP_ROW = CELLS - 1
POINTS_WIDE, POINTS_HIGH = CELLS * POINTS_PER_CELL, TOP_ROW * POINTS_PER_CELL
GOAL_START, GOAL_STOP = 4, 8  # the goal is x in range(4, 8) of the top row
MAX_ATTACKERS = 3
MIN_STAGE_CAPACITY = 4  # of the arrays by stage, whose shape stored checkpoints fix

# The outcome of the last step. GOAL and all later codes end the game.
FIRST, MOVING, GOAL, CAUGHT, FORBIDDEN, TIMEOUT = range(6)
EVENTS = ("first", "moving", "goal", "caught", "forbidden", "timeout")

STAY, UP, DOWN, LEFT, RIGHT = range(5)
ACTIONS = 5
# Added to an action by a self-paced learner: end this stage as soon as a batch is complete.
MOVE_ON = 128
# An attacker's action a moves it by (a % 3 - 1, a // 3 - 1).
ATTACKER_ACTIONS, ATTACKER_STAY = 9, 4

# World to learner, one for each board; `attackers` is [seat, x | y], zero for absent seats.
# `event` and `action` describe the last step. If it ended a game, the positions are already those
# of the next game. FIRST opens a stage.
OBSERVE = row_type(
    stage="u1", event="u1", action="u1", x="u1", y="u1", attackers=("u1", (MAX_ATTACKERS, 2))
)
# World to attacker, one for each board whose game the learner's move has not ended.
ATTACKER_OBSERVE = row_type(stage="u1", learner_x="u1", learner_y="u1", x="u1", y="u1")

# Only logged. `ending`: a game's last positions, in the tick whose `observe` reports its end.
ENDING = OBSERVE
# `batch`: this tick's actions are the first of that batch of the stage.
BATCH = row_type(stage="u1", episode="<u4")

# Actor to actor. An `ask` holds only the attackers that the mentor was trained on, nearest first.
ASK = row_type(x="u1", y="u1", attackers=("u1", (MAX_ATTACKERS - 1, 2)))
ADVICE = row_type(action="u1")
# One parameter, in order, of a network that was trained against that many attackers.
MODEL = row_type(attackers="u1", weight="<f4")

KINDS = (
    Kind("model", MODEL, urgent=True, spared=True),
    Kind("ask", ASK, urgent=True),
    Kind("advice", ADVICE, perishable=True, teaches=True),
)
BETWEEN_AGENTS = {kind.name: kind.row for kind in KINDS}
