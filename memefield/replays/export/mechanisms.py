"""Assigns each kind of message to a mechanism, and sums the `messages` table by mechanism."""

from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from broker.protocol.kinds import Kind
from broker.routing.ledger import OVER_BUDGET, SENT
from memefield.analysis.cost_table import IS_BETWEEN_AGENTS

# By name, because the logs of earlier releases declare no mechanism.
BUILT_IN_MECHANISMS = {
    "teacher-selection": ("fitness", "unsubscribe", "spent"),
    "meme-transmission": (
        *("ask", "question", "intended", "tries", "advice"),
        *("tuples", "endings", "lesson", "experience"),
    ),
    "opponent-state": ("opponent",),
    "predicted-action": ("prediction",),
    "model-sharing": ("model", "mind", "demonstrations", "share"),
    "coordination": ("intent",),
}
_EPISODE_KEY = ["lane", "stage", "episode"]
_KEY = [*_EPISODE_KEY, "mechanism", "sender", "receiver"]


def build_mechanism_column(declared_kinds: Mapping[str, Kind]) -> pl.Expr:
    """Return the mechanism of `kind`: "other" if it has none, and null to or from the world."""
    mechanisms = {kind: name for name, kinds in BUILT_IN_MECHANISMS.items() for kind in kinds}
    mechanisms |= {kind.name: kind.mechanism for kind in declared_kinds.values() if kind.mechanism}
    return pl.when(IS_BETWEEN_AGENTS).then(
        pl.col("kind").replace_strict(mechanisms, default="other")
    )


def iter_mechanism_frames(message_frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the `mechanisms` table. A lane's sums are yielded once its next episode has begun."""
    is_sent, is_over_budget = pl.col("event") == SENT, pl.col("event") == OVER_BUDGET
    pending: list[pl.DataFrame] = []
    for messages in message_frames:
        counts = messages.filter(
            pl.col("mechanism").is_not_null(), is_sent | is_over_budget
        ).select(
            *_KEY,
            messages=is_sent.cast(pl.Int64),
            rows=pl.col("rows") * is_sent,
            payload_bytes=pl.col("payload_bytes") * is_sent,
            over_budget_bytes=pl.col("payload_bytes") * is_over_budget,
        )
        sums = pl.concat([*pending, counts]).group_by(_KEY).sum().sort(_KEY)
        # Evaluations add to the rows with no episode until the end of the log.
        is_open = pl.col("episode").is_null() | pl.all_horizontal(
            pl.col(name) == pl.col(name).last().over("lane") for name in ("stage", "episode")
        )
        yield sums.filter(~is_open)
        pending = [sums.filter(is_open)]
    yield from pending
