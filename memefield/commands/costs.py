from pathlib import Path

from broker.process.cli import CodeSpecsOption


def costs(directory: Path, /, *, routes: bool = False, code: CodeSpecsOption = ()) -> None:
    """Show the cost and delivery status of a run's messages, beside the run's success.

    Parameters
    ----------
    directory
        A run directory, or a log on its own.
    routes
        Split the messages by sender and receiver too.
    """
    from memefield.console.formatting import create_plain_console
    from memefield.replays.export.cost_report import build_cost_report

    console = create_plain_console()
    for renderable in build_cost_report(directory, routes, code):
        console.print(renderable)
