"""The columns of the `steps` table that describe the advice sent for each step."""

import polars as pl

from broker.routing.ledger import DROPPED, SENT

STEP_KEY = ["tick", "lane", "board", "seat"]
_ANSWER_KEY = [*STEP_KEY, "teacher", "advice"]


def join_answers(steps: pl.DataFrame, advice_rows: pl.DataFrame) -> pl.DataFrame:
    """Return `steps` with the columns `teacher`, `advice`, `advice_arrived` and `answers`.

    `advice_rows` holds the journal's `advice` rows under every event, in log order. `answers`
    lists every answer to a step. The other columns describe one answer: the first that arrived and
    equals the step's `action`, else the first that arrived, else the first.
    """
    arrived = pl.col("arrived")
    is_followed = (arrived & (pl.col("advice") == pl.col("action"))).fill_null(False)
    reported_index = (arrived.cast(pl.Int8) + is_followed).arg_max()
    columns = (
        list_answers(advice_rows)
        .join(steps.select(*STEP_KEY, "action"), STEP_KEY, maintain_order="left")
        .group_by(STEP_KEY)
        .agg(
            pl.col("teacher", "advice").get(reported_index),
            advice_arrived=arrived.get(reported_index),
            answers=pl.struct("teacher", "advice", "arrived"),
        )
    )
    return steps.join(columns, STEP_KEY, "left").with_columns(pl.col("answers").fill_null([]))


def list_answers(advice_rows: pl.DataFrame, *extra_key: str) -> pl.DataFrame:
    """Return one row per answer, with `teacher`, `advice` and `arrived`.

    The journal repeats a dropped row under the drop's event. Both rows agree in the step, the
    teacher, the action and the columns `extra_key`.
    """
    is_sent, key = pl.col("journal_event") == SENT, [*_ANSWER_KEY, *extra_key]
    rows = (
        advice_rows.filter(is_sent | pl.col("journal_event").is_in(DROPPED))
        .with_columns(teacher="peer", advice=pl.col("action").cast(pl.Int64))
        .drop("peer", "action")
        .with_columns(occurrence=pl.int_range(pl.len()).over(*key, is_sent))
    )
    dropped = rows.filter(~is_sent).select(*key, "occurrence", arrived=False)
    return (
        rows.filter(is_sent)
        .join(dropped, [*key, "occurrence"], "left", maintain_order="left")
        .with_columns(pl.col("arrived").fill_null(True))
    )
