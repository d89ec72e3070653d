"""The option --tensorboard: a background thread that updates the event files during a command."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from broker.errors import BadInput, translate_disk_full

TensorBoard = Annotated[
    bool, Parameter(help="Write live curves for TensorBoard to the subdirectory tensorboard.")
]
_POLL_SECONDS = 2.0


def select_curve_writer(is_enabled: bool) -> Callable[[Path], AbstractContextManager[Any]]:
    """Return a function from an output directory to the context manager in which to run.

    Raises BadInput if tensorboardX is missing, so call it before creating any file.
    """
    if is_enabled and not find_spec("tensorboardX"):
        raise BadInput(
            "--tensorboard requires tensorboardX; in the checkout, pip install '.[tensorboard]'"
        )
    return _write_curves_in_background if is_enabled else nullcontext


@contextmanager
def _write_curves_in_background(path: Path) -> Iterator[None]:
    from memefield.monitoring.tensorboard_writer import TensorBoardWriter

    writer, stop = TensorBoardWriter(path), threading.Event()

    def poll_and_write() -> None:
        try:
            with translate_disk_full(path / "tensorboard"), closing(writer):
                while not stop.wait(_POLL_SECONDS):
                    writer.update()
                writer.update()
        except (OSError, BadInput) as error:  # the run continues without curves
            print(f"note: the curves for TensorBoard have stopped: {error}", file=sys.stderr)

    thread = threading.Thread(target=poll_and_write, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
