"""Writes a run's results: the tables of episodes, measures, costs and latency, and summary.json."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from broker.routing.ledger import DELAYED, DROPPED, EVALUATION, SENT, Ledger
from world.config.plan import Plan
from world.config.scenario import flatten_table
from world.games import EVADERS
from world.protocol.measures import SCORE_NAMES, STORED_MEASURE
from world.results.latency_table import build_latency_table
from world.results.scores import TEAM, compute_scores
from world.results.step_axis import add_steps_to_measures
from world.results.untrained_seats import mark_untrained_seats
from world.simulation.clock import Clock
from world.storage.file_digests import describe_files
from world.storage.json_files import write_json
from world.storage.run_directory import RunDirectory
from world.storage.table_files import scan_table, write_table

_SPOOL_BLOCK_ROWS = 2**17
_PENDING = "pending"


def write_results(
    run_directory: RunDirectory,
    clock: Clock,
    summary_header: Mapping[str, Any],
    actors: Mapping[str, Mapping[str, Any]],
    reports: Mapping[str, Mapping[str, Any]],
    latency_rows: Iterable[Mapping[str, Any]] = (),
) -> None:
    """Write the tables and summary.json, which begins with `summary_header`.

    By seat, `actors` holds the driver's records, and `reports` the replies to `finish`.
    """
    plan, game, ledger = clock.plan, clock.game, clock.router.ledger
    in_flight = Ledger(ledger.lane_count)
    in_flight.count_messages(SENT, clock.router.list_pending_messages())
    costs = build_cost_table(plan, ledger, in_flight)
    if clock.format < 3:  # its checkpoint or its release did not count these separately
        costs = costs.drop("evaluation_rows", "evaluation_payload_bytes")
    measure_labels = {"seat": plan.seats, "name": clock.measures.names}
    episodes = _scan_spool(run_directory.spool, game.result_type, plan, game.result_names)
    measures = _scan_spool(run_directory.measure_spool, STORED_MEASURE, plan, measure_labels)
    tables = {
        run_directory.episodes: episodes,
        run_directory.measures: add_steps_to_measures(measures, episodes),
        run_directory.costs: costs.lazy(),
        run_directory.latency: build_latency_table(latency_rows).lazy(),
    }
    for path, table in tables.items():
        run_directory.check_not_replaced()
        write_table(path, table)
    paths = [*tables, run_directory.scenario]
    lane_scores = compute_scores(
        scan_table(run_directory.episodes),
        scan_table(run_directory.measures),
        plan.sides[EVADERS][0],
    )
    masks = clock.lane_masks
    lanes = [
        {
            "label": scenario.label,
            "seed": seed,
            "fingerprint": f"{fingerprint % 2**64:016x}",
            **_summarize_lane(
                lane,
                lane_scores,
                reports,
                [s for s in plan.seats if masks[s][lane]],
                game.report_seats(lane),
            ),
        }
        for lane, ((scenario, seed), fingerprint) in enumerate(
            zip(plan.lanes, game.get_fingerprints().tolist(), strict=True)
        )
    ]
    if plan.clock.deadline_ms and clock.format >= 3:
        _add_missed_moves(lanes, clock, costs)
    if summary_header["status"] == "complete":
        mark_untrained_seats(plan, scan_table(run_directory.episodes), lanes)
        paths += [run_directory.log, run_directory.minds]
    summary = {
        **summary_header,
        "files": describe_files(paths),
        "game": plan.game,
        "ticks": max(clock.tick, 0),
        "agent_steps": game.count_agent_steps(),
        "actors": [{"name": seat, **actors[seat]} for seat in plan.seats if seat in actors],
        "unread_params": _list_unread_params(plan, reports),
        "messages": ledger.sum_by_kind(),
        "teaching_kinds": sorted(kind.name for kind in clock.kinds.values() if kind.teaches),
        "lanes": lanes,
        "routes": ledger.sum_by_route(),
    }
    run_directory.check_not_replaced()
    write_json(run_directory.summary, summary)


def _summarize_lane(
    lane: int,
    lane_scores: Mapping[tuple[int, str], Any],
    reports: Mapping[str, Any],
    seats: list[str],
    game_scores: Mapping[str, Mapping[str, float]],
) -> dict[str, Any]:
    seat_reports = {seat: _read_lane_report(reports.get(seat, {}), lane) for seat in seats}
    students = [seat for seat in seats if (lane, seat) in lane_scores]
    advice_counts = [
        count for seat in students if (count := seat_reports[seat].get("advice_used")) is not None
    ]
    return {
        **dict.fromkeys(SCORE_NAMES),
        **lane_scores.get((lane, TEAM), {}),
        "advice_used": sum(advice_counts) / len(advice_counts) if advice_counts else None,
        "seats": {
            seat: {
                **seat_reports[seat],
                **lane_scores.get((lane, seat), {}),
                **game_scores.get(seat, {}),
            }
            for seat in seats
            if seat in reports or seat in students or seat in game_scores
        },
    }


def _add_missed_moves(lanes: list[dict[str, Any]], clock: Clock, costs: pl.DataFrame) -> None:
    """Add to each lane and seat the moves that were due, and those that a default replaced."""
    acts = costs.filter(kind="act").select("lane", "sender", "rows").iter_rows()
    act_counts = {(lane, seat): row_count for lane, seat, row_count in acts}
    for lane, (summary, missed_counts) in enumerate(zip(lanes, clock.missed_moves.T, strict=True)):
        summary["missed_moves"] = int(missed_counts.sum())
        for seat, missed_count in zip(clock.plan.seats, missed_counts.tolist(), strict=True):
            if move_count := missed_count + act_counts.get((lane, seat), 0):
                seat_counts = {"moves": move_count, "missed_moves": missed_count}
                summary["seats"][seat] = summary["seats"].get(seat, {}) | seat_counts


def _list_unread_params(plan: Plan, reports: Mapping[str, Any]) -> list[str]:
    """Return the keys in `params` that were provided to a seat, and that no seat read.

    A seat that does not report `params_read` counts as having read all of its keys.
    """
    provided_keys, read_keys = set(), set()
    for seat in plan.seats:
        seat_keys = {
            key
            for scenario in plan.scenarios
            for key, _ in flatten_table({"params": scenario.resolve_params(seat)})
        }
        reported_keys = reports.get(seat, {}).get("params_read")
        provided_keys |= seat_keys
        read_keys |= (
            {*map(str, reported_keys)} if isinstance(reported_keys, list | tuple) else seat_keys
        )
    return sorted(provided_keys - read_keys)


def build_cost_table(plan: Plan, ledger: Ledger, in_flight: Ledger | None = None) -> pl.DataFrame:
    """Return rows, payload bytes and delivery statuses by lane, kind, sender and receiver.

    `in_flight` counts the rows that are still queued.
    """
    accounts_by_status = ledger.accounts | {_PENDING: in_flight.accounts[SENT] if in_flight else {}}
    route_columns = ["kind", "sender", "receiver"]
    account_keys = list(accounts_by_status[SENT])
    zero_counts = np.zeros(ledger.lane_count, np.int64)
    rows_by_status = {
        status: np.array(
            [accounts[key].rows if key in accounts else zero_counts for key in account_keys],
            np.int64,
        ).ravel()
        for status, accounts in accounts_by_status.items()
    }
    schema: Any = dict.fromkeys(route_columns, pl.String) | {"width": pl.Int64}
    return (
        pl.DataFrame(account_keys, schema, orient="row")
        .join(_build_lane_table(plan), how="cross", maintain_order="left_right")
        .hstack(pl.DataFrame(rows_by_status))
        .filter(pl.col(SENT) > 0)
        .with_columns(delivered=pl.col(SENT) - pl.sum_horizontal(*DROPPED, _PENDING))
        .group_by("lane", "label", "seed", *route_columns)
        .agg(
            pl.col(SENT).sum().alias("rows"),
            (pl.col(SENT) * pl.col("width")).sum().alias("payload_bytes"),
            pl.col("delivered", *DROPPED, _PENDING, DELAYED).sum(),
            evaluation_rows=pl.col(EVALUATION).sum(),
            evaluation_payload_bytes=(pl.col(EVALUATION) * pl.col("width")).sum(),
        )
        .sort("lane", *route_columns)
    )


def _build_lane_table(plan: Plan) -> pl.DataFrame:
    rows = [(lane, scenario.label, seed) for lane, (scenario, seed) in enumerate(plan.lanes)]
    schema = {"lane": pl.Int32, "label": pl.String, "seed": pl.Int64}
    return pl.DataFrame(rows, schema, orient="row")


def _decode_rows(rows: np.ndarray, plan: Plan, labels_by_column: Mapping[str, Any]) -> pl.DataFrame:
    """Return `rows` with each lane's label and seed, labels for codes, and null for NaN."""
    dtypes = {
        name: float if rows[name].dtype.kind == "f" else np.int64 for name in rows.dtype.names or ()
    }
    table = pl.DataFrame(
        {name: rows[name].astype(dtype) for name, dtype in dtypes.items()}
    ).fill_nan(None)
    label_columns = [
        pl.Series(name, labels, pl.String).gather(table[name])
        for name, labels in labels_by_column.items()
    ]
    return _build_lane_table(plan)[table["lane"]].hstack(
        table.drop("lane").with_columns(label_columns)
    )


def _scan_spool(
    path: Path, dtype: np.dtype, plan: Plan, labels_by_column: Mapping[str, Any]
) -> pl.LazyFrame:
    """Scan the spool at `path` in blocks, so that memory does not grow with the run's length."""

    def read_blocks(
        columns: list[str] | None, predicate: pl.Expr | None, *_: object
    ) -> Iterator[pl.DataFrame]:
        with path.open("rb") as file:
            while block := file.read(_SPOOL_BLOCK_ROWS * dtype.itemsize):
                rows = _decode_rows(np.frombuffer(block, dtype), plan, labels_by_column)
                rows = rows if predicate is None else rows.filter(predicate)
                yield rows if columns is None else rows.select(columns)

    return register_io_source(
        read_blocks, schema=_decode_rows(np.zeros(0, dtype), plan, labels_by_column).schema
    )


def _read_lane_report(report: Mapping[str, Any], lane: int) -> dict[str, float | None]:
    """Return a seat's numbers for `lane`, with None for NaN and infinity, which JSON lacks.

    `report` is untrusted, so values of any other type are omitted.
    """
    measures = report.get("lanes")
    return {
        str(name): values[lane] if _is_finite_number(values[lane]) else None
        for name, values in (measures.items() if isinstance(measures, dict) else ())
        if isinstance(values, list | tuple)
        and lane < len(values)
        and isinstance(values[lane], int | float)
    }


def _is_finite_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < float("inf")
