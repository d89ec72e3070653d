"""The sections on who taught whom and on message costs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from memefield.analysis.result_set import ResultSet
from memefield.analysis.statistics import BySeed
from memefield.reports.charts.chart import split_into_chunks
from memefield.reports.charts.matrices import MatrixChart
from memefield.reports.charts.rows import MAX_ROWS, BarChart
from memefield.reports.model import Row, Section, Table
from memefield.reports.settings_diff import join_labels
from world.protocol import stale_advice

_DROP_HEADINGS = {"lost": "lost", "late": "too late", "over_budget": "held back"}


def build_teaching_section(results: ResultSet, labels: Sequence[str]) -> Section:
    counts, labels_by_sentence = {}, defaultdict[str, list[str]](list)
    for label in labels:
        costs, seed_count = results.get_costs(label), len(results.get_seeds(label))
        teaching_costs = costs.filter("teaches", pl.col("delivered") > 0)
        if routes := teaching_costs.group_by("sender", "receiver").agg(pl.sum("delivered")).rows():
            counts[label] = {
                (sender, receiver): row_count / seed_count
                for sender, receiver, row_count in sorted(routes)
            }
        for sentence in _explain_teaching(results, label):
            labels_by_sentence[sentence].append(label)
    text = " ".join(
        sentence.format(join_labels(sentence_labels))
        for sentence, sentence_labels in labels_by_sentence.items()
    )
    caption = "Each pair's share, in per cent, of the advice, values and steps that were delivered."
    if len(counts) > MatrixChart.max_panels:
        caption += (
            f" The first {MatrixChart.max_panels} conditions are drawn; the CSV file has them all."
        )
    charts = [MatrixChart("teaching", caption, counts)] if counts else []
    return Section("Who taught whom", text, charts)


def _explain_teaching(results: ResultSet, label: str) -> Iterator[str]:
    """Yield a sentence, with "{}" for the labels, for whatever the matrix cannot show."""
    costs = results.get_costs(label)
    talk, teaching_costs = costs.filter("talk"), costs.filter("teaches")
    has_custom_kinds = not (talk["is_built_in"] | talk["teaches"]).all()
    if has_custom_kinds:
        yield (
            "Your own kinds of message, in {}, are counted only under Message costs if they were "
            "not declared with teaches."
        )
    if costs["kind"].str.starts_with(stale_advice.STALE_KIND_PREFIX).any():
        yield "Advice that came too late for its move was still passed on in {}, and is not drawn."
    elif not teaching_costs["delivered"].sum() and (len(teaching_costs) or not has_custom_kinds):
        # Rows are also late on a perfect link, when their lane ends or their receiver is busy.
        has_delay = results.conditions[label].settings["link.delay"] > 0
        if talk["lost"].sum() or talk["over_budget"].sum() or (has_delay and talk["late"].sum()):
            yield "No advice arrived in {}, where the link dropped messages."
        elif len(teaching_costs):
            yield "Advice was sent in {}, but none arrived in time."
        else:
            yield "No advice was sent in {}."


def build_costs_section(results: ResultSet, labels: Sequence[str]) -> Section:
    evaluated_labels = [label for label in labels if results.get_measures(label).has_evaluations]
    kind_rows: list[Row] = []
    talk_kilobytes: dict[str, dict[str, float]] = {}
    for label in labels:
        sums = pl.col("rows", "delivered", *_DROP_HEADINGS, "^.*bytes$").sum() / len(
            results.get_seeds(label)
        )
        kinds = results.get_costs(label).group_by("kind", "talk").agg(sums).sort("kind", "talk")
        for row in kinds.iter_rows(named=True):
            kind_rows.append(
                {"condition": label, "kind": row["kind"], "rows": row["rows"]}
                | {f"rows {heading}": row[status] for status, heading in _DROP_HEADINGS.items()}
                | {"rows delivered": row["delivered"], "payload, kB": row["bytes"] / 1e3}
            )
            if evaluated_labels:
                kind_rows[-1]["of that in evaluations, kB"] = row["evaluation_payload_bytes"] / 1e3
            if row["talk"]:
                talk_kilobytes.setdefault(label, {})[row["kind"]] = row["training_bytes"] / 1e3
    axis_limit = 1.02 * max((sum(parts.values()) for parts in talk_kilobytes.values()), default=0)
    charts = [
        BarChart(
            name, "Talk, by kind of message.", dict(chunk), "kind", "kB, mean of seeds", axis_limit
        )
        for name, chunk in split_into_chunks("talk", list(talk_kilobytes.items()), MAX_ROWS)
    ]
    totals = Table(
        "cost-totals",
        "Totals. Lost, too late and held back are shares of the rows of talk.",
        [_build_totals_row(results, label, bool(evaluated_labels)) for label in labels],
    )
    caption = f"Every kind of message{', evaluations included' if evaluated_labels else ''}."
    kinds_table = Table("costs", caption, kind_rows, is_collapsed=len(labels) > 1)
    sentences = [
        "Figures are means over seeds, of all that a seed played. Bytes are payload. What was lost "
        "or came too late was paid for; what a budget held back was not."
    ]
    if evaluated_labels:
        sentences.append("Totals leave out the messages of evaluations, unless a column says so.")
    if unsplit_labels := [
        label for label in evaluated_labels if not _sum_training_kilobytes(results, label)
    ]:
        sentences.append(
            f"An earlier release counted training and evaluations together in "
            f"{join_labels(unsplit_labels)}, so only their sum is known."
        )
    return Section("Message costs", " ".join(sentences), [totals, *charts, kinds_table])


def _sum_training_kilobytes(results: ResultSet, label: str) -> BySeed:
    return results.sum_costs(label, pl.col("training_bytes") / 1e3)


def _build_totals_row(results: ResultSet, label: str, with_evaluations: bool) -> Row:
    def count_talk_rows(column: str) -> BySeed:
        # Every row that an agent sends another in an evaluation is recorded as late.
        evaluation_rows = pl.col("evaluation_rows") if column in ("rows", "late") else 0
        return results.sum_costs(label, (pl.col(column) - evaluation_rows).filter("talk"))

    first_stage, *later_stages = results.count_stage_episodes(label).values()
    bytes_per_episode = results.sum_talk_bytes(label) / sum(later_stages, first_stage)
    row: Row = {
        "condition": label,
        "all messages, kB": _sum_training_kilobytes(results, label).estimate(),
    }
    if with_evaluations:
        row["with evaluations, kB"] = results.sum_costs(label, pl.col("bytes") / 1e3).estimate()
    row["talk, kB"] = results.sum_talk_bytes(label, 1e3).estimate()
    row["talk, bytes per episode"] = bytes_per_episode.with_bounds(0).estimate()
    row_counts = count_talk_rows("rows")
    for status, heading in _DROP_HEADINGS.items():
        row[f"{heading}, %"] = (count_talk_rows(status) * 100 / row_counts).estimate().mean
    return row
