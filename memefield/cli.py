"""The `memefield` command."""

from pkgutil import resolve_name

from broker.process.cli import create_app, run_command

# In the order of --help. Each is the name of a module in memefield.commands, and of its function.
COMMANDS = (
    "run",
    "scenarios",
    "study",
    "report",
    "replay",
    "costs",
    "export",
    "watch",
    "resume",
    "check",
    "bench",
)


def main() -> None:
    app = create_app("memefield", "Experiments on how agents learn from each other.")
    for index, name in enumerate(COMMANDS):
        app.command(resolve_name(f"memefield.commands.{name}:{name}"), sort_key=index)
    run_command(app)
