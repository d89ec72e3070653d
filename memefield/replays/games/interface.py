"""The two interfaces that a game implements for replays. Its GameSpec names the implementations."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from broker.errors import BadInput
from memefield.replays.shapes import Glyphs, LegendItem, Picture, Shape
from world.games import get_game_spec

if TYPE_CHECKING:  # the dashboard and the Gymnasium environments need only the renderers
    import polars as pl

    from memefield.replays.log.messages import LoggedMessage
    from memefield.replays.traces.episode_trace import EpisodeTrace
    from memefield.replays.traces.tick_messages import TickMessages

# (kind, side) -> the rows of those messages, with the columns `tick` and `seat` added.
type RowSource = Callable[[str, int], pl.DataFrame]


class GameReplay(Protocol):
    """Converts a game's logged messages into episode traces and the `steps` table."""

    OUTCOMES: Sequence[str]  # the first is success
    GUIDE: str  # a summary of the rules, shown in the viewer

    def get_board_count(self, scenario: Any) -> int: ...

    def get_lookback_ticks(self, scenario: Any) -> int:
        """Return 0 if every episode is one trace, else the maximum length of a trace in ticks."""

    def build_traces(self, ticks: Iterable[TickMessages], scenario: Any) -> Iterator[EpisodeTrace]:
        """Yield every trace that starts within `ticks`, which are those of one board."""

    def describe_row(
        self, message: LoggedMessage, row: dict[str, Any], picture: Picture
    ) -> dict[str, Any]:
        """Return the fields of `row`, with numeric codes replaced by labels."""

    def build_step_table(self, read_rows: RowSource) -> pl.DataFrame:
        """Return one row per move: `tick`, `lane`, `board`, `seat` and game-specific columns."""


class BoardRenderer(Protocol):
    """Converts a game's Picture into vector shapes or terminal glyphs."""

    GLYPH_LEGEND: str
    SHAPE_LEGEND: Sequence[LegendItem]

    def get_axis_labels(self, picture: Picture) -> tuple[Sequence[int], Sequence[int]]:
        """Return the column numbers, left to right, and the row numbers, top to bottom."""

    def build_shapes(self, picture: Picture) -> Iterator[Shape]: ...

    def build_glyphs(self, picture: Picture) -> Glyphs: ...


def has_replay(game: str) -> bool:
    return bool(get_game_spec(game).replay)


def get_replay(game: str) -> GameReplay:
    if not has_replay(game):
        raise BadInput(
            f"the {game} game has no replay, so it has no episode traces and no steps table; "
            "--verify, costs and the other tables work"
        )
    return resolve_name(get_game_spec(game).replay)


def get_renderer(picture: Picture | None) -> BoardRenderer | None:
    """Return the renderer of `picture["game"]`, or None if there is no board to draw."""
    import_path = get_game_spec(picture["game"]).look if picture and "game" in picture else ""
    return resolve_name(import_path) if import_path else None
