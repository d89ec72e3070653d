"""Classifies the built-in message kinds by name, which is all that earlier releases stored."""

from world.games import get_game_spec

# The kinds that students and transfer methods declare, beside those in a game's spec.
_TEACHING_KINDS = {"advice", "tuples", "endings", "lesson", "experience"}
_OTHER_KINDS = {
    "ask",
    "question",
    "intended",
    "spent",
    "fitness",
    "unsubscribe",
    "tries",
    "intent",
    "mind",
}
QUESTION_KINDS = ("ask", "question")


def get_teaching_kinds(game: str) -> set[str]:
    """Return the names of the built-in kinds that have `Kind.teaches` in `game`."""
    return _TEACHING_KINDS | {kind.name for kind in get_game_spec(game).kinds if kind.teaches}


def get_built_in_kinds(game: str) -> set[str]:
    """Return the names of all built-in kinds that agents can send each other in `game`."""
    return _TEACHING_KINDS | _OTHER_KINDS | {kind.name for kind in get_game_spec(game).kinds}
