from pathlib import Path


def watch(directory: Path, /) -> None:
    """Follow a running world: a board, success, messages, and who is slow.

    Parameters
    ----------
    directory
        The run's directory.
    """
    from memefield.monitoring.dashboard import watch_run

    watch_run(directory)
