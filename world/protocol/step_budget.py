"""How tables and logs mark an episode that the setting `steps` cut short."""

from broker.message import row_type

UNFINISHED = "unfinished"  # its outcome in the episode table, and the kind of its note
# Only logged, in the tick whose `observe` truncates the episode. `seat` is in the game's order.
UNFINISHED_NOTE = row_type(seat="u1")
