"""Prints a complete run's summary for the packages that may not import `memefield`."""

from pkgutil import resolve_name

from world.storage.run_directory import RunDirectory


def print_summary(run_directory: RunDirectory) -> None:
    """Print the summary that `memefield run` ends with. Its code is imported by name."""
    resolve_name("memefield.console.run_summary:print_run_summary")(run_directory)
