"""The registry of games, and the names of their seats. A GameSpec declares one game.

Code is named as "module:object" and imported on use, because `world` cannot import agents or
replays, and a command that only reads results should not load a game's kernels.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np

    from broker.protocol.kinds import Kind

EVADERS, PURSUERS = range(2)
STUDENT = "agents.student.actor:Student"  # the built-in actor of evaders and mentors
_BUILT_IN = {game: f"world.{game}.spec:SPEC" for game in ("minefield", "attack", "external")}


class Role(NamedTuple):
    actor: str  # its built-in actor class
    scenario: str  # in which `memefield check` tests a custom agent
    rows: Mapping[str, np.dtype] = {}  # by kind, the rows that the world sends it
    # Builds a custom agent's views from those rows.
    views: str = "agents.custom.view_builders:StudentViewBuilder"


class GameSpec(NamedTuple):
    scenarios: str  # TOML, with a table for each of its built-in scenarios
    scenario: str  # its subclass of Scenario
    game: str  # its subclass of Game
    roles: Mapping[str, Role]
    perception: str = ""  # its subclass of Perception, which decodes rows into steps
    kinds: Sequence[Kind] = ()  # that its actors send each other
    notes: Mapping[str, np.dtype] = {}  # by kind, the rows of the world's log-only messages
    episode_start_note: str = ""  # a kind of note, whose rows have `stage` and `episode`
    episode_unit: str = "episodes"
    failures: Sequence[str] = ()  # values of the episode table's `outcome`, or else its columns
    smoke_test_overrides: Mapping[str, Any] = {}  # overrides that make any scenario very short
    replay: str = ""  # a GameReplay, which builds episode traces
    look: str = ""  # the renderer of its boards
    frame_capture: str = ""  # adds to traces the frames that only the environment can render
    fallback_role: str = (
        ""  # the key in `roles` that applies to any role that an environment defines
    )
    components: Mapping[str, str] = {}  # its classes for `curriculum`, `intents` and `forecaster`
    seating_check: str = ""  # a function of (scenario, agent names by seat) that returns a conflict
    step_game: str = ""  # its subclass of StepBudget, if it supports the setting `steps`

    def get_role_spec(self, name: str) -> Role:
        return self.roles[name if name in self.roles else self.fallback_role or name]

    def get_row_type(self, kind: str, role: str) -> np.dtype | None:
        """Return the row type of `kind` when sent to `role`, or of a note if it is no role."""
        if role not in self.roles:
            return self.notes.get(kind)
        peer_rows = {peer_kind.name: peer_kind.row for peer_kind in self.kinds}
        return {**peer_rows, **self.roles[role].rows}.get(kind)

    def get_reserved_kinds(self) -> frozenset[str]:
        """Return the kinds that pass only between the world and an actor."""
        return frozenset({"act", *(kind for role in self.roles.values() for kind in role.rows)})


class _GameRegistry(Mapping[str, GameSpec]):
    """The built-in games, and those of the `memefield.games` entry points of installed packages."""

    def __getitem__(self, name: str) -> GameSpec:
        return resolve_name(_BUILT_IN.get(name) or _find_installed_games()[name])

    def __iter__(self) -> Iterator[str]:
        return iter(_BUILT_IN | _find_installed_games())

    def __len__(self) -> int:
        return len(_BUILT_IN | _find_installed_games())


@cache
def _find_installed_games() -> dict[str, str]:
    return {entry.name: entry.value for entry in entry_points(group="memefield.games")}


GAMES = _GameRegistry()


def get_game_spec(game: str) -> GameSpec:
    return GAMES[game]


def parse_seat_name(name: str) -> tuple[str, int | None]:
    """Return the role and index of a seat such as "navigator-0", or (`name`, None) for a role."""
    role, separator, index = name.rpartition("-")
    is_seat = separator and index.isascii() and index.isdecimal()
    return (role, int(index)) if is_seat else (name, None)


def get_role(seat_or_role: str) -> str:
    return parse_seat_name(seat_or_role)[0]


def get_seat_index(seat: str) -> int:
    _, index = parse_seat_name(seat)
    assert index is not None, f"expected a seat, got the role {seat}"
    return index


def get_scenario_class(game: str) -> Any:
    """Return the game's subclass of Scenario."""
    return resolve_name(GAMES[game].scenario)


def get_game_class(game: str, counts_steps: bool = False) -> Any:
    """Return the game's subclass of Game, whose constructor takes a Plan and loads its kernels."""
    return resolve_name(GAMES[game].step_game if counts_steps else GAMES[game].game)
