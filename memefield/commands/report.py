from pathlib import Path

from broker.process.cli import CodeSpecsOption


def report(
    directory: Path, /, *others: Path, code: CodeSpecsOption = (), skip_log: bool = False
) -> None:
    """Report on a run or a study: one HTML page, with PNG, SVG and CSV files, in DIR/report.

    Parameters
    ----------
    directory
        The run's or the study's directory.
    others
        More runs or studies, to compare with the first. The page is then in DIR/comparison.
    skip_log
        Leave out the section that reads the log, which simulates the students again.
    """
    from memefield.reports.report import print_report, write_report

    print_report(write_report(directory, *others, code=code, skip_log=skip_log))
