"""Computes the optional `state` and `intended` columns of the `steps` table."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from agents.actor import ActorConfig
from agents.custom.view_builders import create_view_builder
from broker.errors import BadInput
from broker.message import WORLD, Message
from broker.message_log.reader import Tick
from broker.routing.ledger import SENT
from memefield.replays.export.student_resimulation import StudentResimulation
from memefield.replays.log.recording import Recording
from memefield.replays.verification.verifier import bind_logged_code
from world.games import EVADERS
from world.simulation.clock import FIRST_EVALUATION_ROUND
from world.user_code.bindings import CodeOption

_RowsBySeat = dict[str, list[tuple[int, np.ndarray]]]  # (tick, rows with lane and board)


class StateColumn:
    """Computes `state`: every student's `view.state`, from its logged observations."""

    def __init__(self, recording: Recording) -> None:
        plan = recording.plan
        configs = (
            ActorConfig.from_welcome(plan.build_welcome(seat)) for seat in plan.sides[EVADERS]
        )
        self._view_builders = {config.seat: create_view_builder(config) for config in configs}
        self._lane_count = len(plan.lanes)

    def __call__(self, ticks: Iterable[Tick]) -> pl.DataFrame:
        rows_by_seat: _RowsBySeat = {seat: [] for seat in self._view_builders}
        for tick in ticks:
            for message in _iter_observations(tick):
                if builder := self._view_builders.get(message.receiver):
                    last_views = np.zeros(
                        (self._lane_count, builder.config.boards), builder.view_dtype
                    )
                    views, _ = builder.build_views(builder.read([message]), last_views)
                    rows_by_seat[message.receiver].append((tick.number, views[~views["done"]]))
        return _build_column_table(
            rows_by_seat, "state", pl.Series("state", [], pl.List(pl.Float32))
        )


class IntendedColumn(StudentResimulation):
    """Computes `intended`: the action that a student would have played without advice.

    No message holds it, so the run is simulated again.
    """

    def __init__(self, recording: Recording, code: CodeOption) -> None:
        plan = recording.plan
        bindings, seats_without_code = bind_logged_code(plan, code)
        if students := [seat for seat in seats_without_code if seat in plan.sides[EVADERS]]:
            seats = ", ".join(students)
            warnings.warn(f"intended is null for {seats}, whose code was not passed", stacklevel=2)
        self._rows_by_seat: _RowsBySeat = {}
        super().__init__(recording, seats_without_code, bindings)

    def _add_callbacks(self, config: ActorConfig) -> ActorConfig:
        def record_intended(actions: np.ndarray) -> None:
            self._rows_by_seat.setdefault(config.seat, []).append((self._tick.number, actions))

        return config._replace(on_intended=record_intended)

    def __call__(self, ticks: Iterable[Tick]) -> pl.DataFrame:
        self._rows_by_seat = {}
        if difference := self.simulate_ticks(ticks):
            raise BadInput(
                f"{self._log.path} does not verify, so intended actions cannot be computed; "
                f"pass the run's original code, with no side effects in intend: {difference}"
            )
        return _build_column_table(
            self._rows_by_seat, "action", pl.Series("intended", [], pl.Int64)
        )


def _iter_observations(tick: Tick) -> Iterable[Message]:
    return (
        item
        for event, round_number, items in tick.decode_journal()
        if event == SENT and round_number < FIRST_EVALUATION_ROUND
        for item in items
        if (item.kind, item.sender) == ("observe", WORLD)
    )


def _build_column_table(rows_by_seat: _RowsBySeat, field: str, column: pl.Series) -> pl.DataFrame:
    """Return the step key and `field` of the rows, named and typed like the empty `column`."""
    key_schema: Any = dict.fromkeys(("tick", "lane", "board"), pl.Int64) | {"seat": pl.String}
    tables = [pl.DataFrame(schema=key_schema).with_columns(column)]
    for seat, batches in rows_by_seat.items():
        if batches:
            ticks, row_arrays = zip(*batches, strict=True)
            rows = np.concatenate(row_arrays)
            columns = {name: rows[name].copy() for name in ("lane", "board", field)}
            table = pl.DataFrame({"tick": np.repeat(ticks, [*map(len, row_arrays)]), **columns})
            table = table.rename({field: column.name}).with_columns(seat=pl.lit(seat))
            tables.append(table.select(tables[0].columns).cast(tables[0].schema))
    return pl.concat(tables)
