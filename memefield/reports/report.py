"""Composes the report on a run or a study, writes its files, and prints its findings."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from broker.errors import BadInput
from broker.filesystem.paths import expand_user_path
from broker.filesystem.storage import replace_files
from memefield.analysis.result_set import ResultSet
from memefield.console.formatting import (
    build_terminal_table,
    create_plain_console,
    escape_control_characters,
)
from memefield.reports.charts.chart import Chart
from memefield.reports.charts.styles import assign_styles
from memefield.reports.claims import Claim, apply_deviations, count_verdicts
from memefield.reports.common_sections import (
    evaluations,
    log_analysis,
    messages,
    opponents,
    overview,
    seats,
    sweeps,
)
from memefield.reports.glossary import GENERAL_TERMS
from memefield.reports.html_page import ReportContent, render_page
from memefield.reports.log_totals import LogTotals, read_log_totals
from memefield.reports.model import Row, StudyContent, Table, format_cell
from memefield.reports.settings_diff import describe_results, find_deviations
from memefield.reports.study_sections import (
    advising,
    beyond,
    changing_opponents,
    curriculum_paper,
    curriculum_sweep,
    etl_p_paper,
    etl_p_readings,
    foresight,
    price_of_advice,
)
from world.storage.table_files import write_csv
from world.user_code.bindings import CodeOption

# The keys are the values of `section` that study files store, so they must not change.
_STUDY_BUILDERS: dict[str, Callable[[ResultSet], StudyContent]] = {
    "etl-p-paper": etl_p_paper.build_content,
    "etl-p-readings": etl_p_readings.build_content,
    "curriculum-paper": curriculum_paper.build_content,
    "curriculum-sweep": curriculum_sweep.build_content,
    "price-of-advice": price_of_advice.build_content,
    "beyond": beyond.build_content,
    "foresight": foresight.build_content,
    "changing-opponents": changing_opponents.build_content,
    "advising": advising.build_content,
}
_COMMON_SECTION_BUILDERS = (
    overview.build_learning_section,
    overview.build_differences_section,
    evaluations.build_evaluation_section,
    evaluations.build_advice_section,
    seats.build_seats_section,
    opponents.build_opponents_section,
    seats.build_missed_moves_section,
    evaluations.build_logged_measures_section,
    overview.build_outcomes_section,
    messages.build_teaching_section,
    messages.build_costs_section,
)
_PRINTED_TABLE_PREFIXES = ("differences", "evaluation-")  # of the tables that the terminal shows


class Report(NamedTuple):
    page: Path
    contents: ReportContent
    results: ResultSet


def compose_content(results: ResultSet, log_totals: LogTotals | None = None) -> ReportContent:
    """Return the content of the report, without rendering any chart."""
    build_study_content = _STUDY_BUILDERS.get(
        results.record.get("section", ""), _build_default_content
    )
    study_content, deviations = build_study_content(results), find_deviations(results)
    labels = [label for label in results.conditions if label not in study_content.excluded_labels]
    common_sections = (
        [build_section(results, labels) for build_section in _COMMON_SECTION_BUILDERS]
        if labels
        else []
    )
    if log_totals:
        common_sections.append(log_analysis.build_log_section(results, log_totals))
    sections = [*study_content.sections, *common_sections, overview.build_settings_section(results)]
    headline = study_content.headline
    return ReportContent(
        results.record["name"],
        results.record.get("about", ""),
        [*deviations.notices, *(log_totals.warnings if log_totals else ())],
        describe_results(results, labels),
        headline if headline.rows else overview.build_headline_table(results),
        [
            apply_deviations(claim, results, deviations)
            for section in sections
            for claim in section.claims
        ],
        [section for section in sections if section.items or section.text],
        {**GENERAL_TERMS, **study_content.terms},
    )


def write_report(
    directory: str | Path,
    *other_directories: str | Path,
    code: CodeOption = None,
    skip_log: bool = False,
) -> Report:
    """Write index.html and the PNG, SVG and CSV files to `directory`/report.

    With `other_directories` to compare it with, write to `directory`/comparison instead. Unless
    `skip_log` is set, each run's log is analysed too, with `code` bound to the run's names.
    """
    directories = [*map(expand_user_path, (directory, *other_directories))]
    results = ResultSet(*directories)
    output_directory = directories[0] / ("comparison" if other_directories else "report")
    log_totals = None if skip_log else read_log_totals(directories, code)
    if code and not log_totals:
        raise BadInput("--code is used only to analyse a log, and this report reads none; omit it")
    contents = compose_content(results, log_totals)
    items = [contents.headline, *(item for section in contents.sections for item in section.items)]
    if contents.claims:
        items.append(_build_verdict_table(contents.claims))
    charts = [item for item in items if isinstance(item, Chart)]
    styles = {
        chart_type: assign_styles(
            [chart.get_series_names() for chart in charts if type(chart) is chart_type]
        )
        for chart_type in set(map(type, charts))
    }
    images = {chart.name: chart.render_images(styles[type(chart)]) for chart in charts}
    with replace_files(output_directory) as temporary_directory:
        csv_files = {}
        for item in items:
            path = temporary_directory / f"{item.name}.csv"
            write_csv(item.to_dataframe().fill_nan(None), path)
            csv_files[item.name] = path.read_bytes()
        for name, chart_images in images.items():
            (temporary_directory / f"{name}.png").write_bytes(chart_images.png)
            (temporary_directory / f"{name}.svg").write_bytes(chart_images.svg)
        (temporary_directory / "index.html").write_text(
            render_page(contents, csv_files, images), "utf-8"
        )
    return Report(output_directory / "index.html", contents, results)


def print_report(report: Report) -> None:
    contents, results = report.contents, report.results
    for notice in contents.notices:
        print(escape_control_characters(notice))
    _print_table(contents.headline)
    for claim in contents.claims:
        is_unchanged = claim.verdict == claim.as_played
        suffix = "" if is_unchanged else f"; as played: {claim.as_played}"
        print(f"{claim.verdict:14} {claim.text} ({claim.source}{suffix})")
    if counts := count_verdicts(claim.verdict for claim in contents.claims):
        print(", ".join(f"{verdict}: {count}" for verdict, count in counts.items()))
    else:
        for section in contents.sections:
            for item in section.items:
                if isinstance(item, Table) and item.name.startswith(_PRINTED_TABLE_PREFIXES):
                    _print_table(item._replace(csv_only_columns=results.varied_settings))
    print(f"The report is {report.page}")


def _build_default_content(results: ResultSet) -> StudyContent:
    sweep_section = sweeps.build_sweeps_section(results, list(results.conditions))
    return StudyContent(overview.build_headline_table(results), [sweep_section], {})


def _build_verdict_table(claims: list[Claim]) -> Table:
    rows: list[Row] = [
        {
            "source": claim.source,
            "claim": claim.text,
            "verdict": claim.verdict,
            "why not tested": claim.remark,
            "check": check.description,
            "seeds": len(check.values),
            "value": check.estimate(),
            "unit": check.unit,
            "needs": check.describe_range(),
            "check verdict": check.verdict,
        }
        for claim in claims
        for check in claim.checks
    ]
    return Table("verdicts", "", rows)


def _print_table(report_table: Table) -> None:
    if not report_table.rows:
        return
    visible_rows = report_table.get_visible_rows()
    rows = (
        [
            f"{value} ({interval})" if interval else value
            for value, interval in map(format_cell, row.values())
        ]
        for row in visible_rows
    )
    create_plain_console().print(
        report_table.caption, build_terminal_table(visible_rows[0], [], rows), ""
    )
