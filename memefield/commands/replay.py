import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from broker.errors import BadInput
from broker.process.cli import CodeSpecsOption, WorldOption


def replay(
    directory: Path,
    /,
    *others: Path,
    verify: bool = False,
    world_only: bool = False,
    code: CodeSpecsOption = (),
    world: WorldOption = None,
    episode: int | None = None,
    tick: int | None = None,
    lane: Annotated[tuple[int, ...], Parameter(show_default=False)] = (),
    stage: int | None = None,
    board: int | None = None,
    out: Path | None = None,
) -> None:
    """Verify a run's log, print one episode, or write a viewer for a browser.

    Parameters
    ----------
    directory
        A run directory, or a log on its own.
    others
        More runs of the same game, to compare with it.
    verify
        Play the run again, and name the first tick, lane and actor that differ from the log.
    world_only
        With --verify: simulate the world alone, and take every agent's messages from the log.
    episode
        Print this episode tick by tick. Episodes count from 0, as in episodes.parquet.
    tick
        Print the mission or game that is being played in this tick.
    lane
        The lane to show. May repeat, to compare lanes.
    stage
        With --episode: its stage of a curriculum; the last if not given.
    board
        With --episode or --tick: which of a lane's boards, in attack avoidance; 0 if not given.
    out
        A .html file for the viewer or, for one episode, a .gif. The default is replay.html.
    """
    if world_only and not verify:
        raise BadInput("--world-only goes with --verify")
    if verify:
        if others or lane or (episode, tick, stage, board, out) != (None,) * 5:
            raise BadInput(
                "--verify checks the whole log of one run: give no lane, episode or --out"
            )
        _verify_run(directory, world_only, code, world)
        return
    paths, lanes = list(dict.fromkeys((directory, *others))), list(dict.fromkeys(lane))
    if episode is not None and tick is not None:
        raise BadInput("give --episode or --tick, not both")
    if episode is None and stage is not None:
        raise BadInput("--stage is for one episode: give --episode too")
    if episode is None and tick is None and (board is not None or _is_gif(out)):
        raise BadInput("--board and a .gif are for one episode: give --episode or --tick too")
    if _is_gif(out) and max(len(paths), len(lanes)) > 1:
        raise BadInput("a .gif shows one lane of one run; to compare, give --out a .html file")
    if out and not _is_gif(out) and out.suffix.lower() != ".html":
        raise BadInput(f"--out {out}: the name should end in .html or .gif")
    if out and not out.parent.is_dir():
        raise BadInput(f"--out {out}: there is no directory {out.parent}")
    _show_episodes(paths, lanes, episode, tick, stage, board or 0, out, code, world)


def _is_gif(out: Path | None) -> bool:
    return out is not None and out.suffix.lower() == ".gif"


def _show_episodes(
    paths: list[Path],
    lanes: list[int],
    episode: int | None,
    tick: int | None,
    stage: int | None,
    board: int,
    out: Path | None,
    code: tuple[str, ...],
    world: str | None,
) -> None:
    """Print the selected episodes, or write them to `out` as a viewer page or a GIF."""
    from memefield.console.formatting import create_plain_console
    from memefield.replays.log.recording import Recording
    from memefield.replays.rendering.gif import write_gif
    from memefield.replays.rendering.output_file import check_replaceable
    from memefield.replays.rendering.text import format_trace
    from memefield.replays.selection.sampling import select_lanes, select_traces
    from memefield.replays.viewer.content import build_viewer_content
    from memefield.replays.viewer.page import write_viewer

    recordings = {path: Recording(path) for path in paths}
    is_sampled = episode is None and tick is None
    bindings = _bind_world_code(
        [recording.plan for recording in recordings.values()], code, world, bool(is_sampled or out)
    )
    logs = select_lanes(recordings, lanes or ([] if is_sampled or len(recordings) > 1 else [0]))
    if episode is not None:
        traces_by_log = {log: [log.find_episode_trace(episode, stage, board)] for log in logs}
    elif tick is not None:
        traces_by_log = {log: [log.find_trace_at_tick(tick, board)] for log in logs}
    else:
        traces_by_log = select_traces(logs)
    traces = [trace for log_traces in traces_by_log.values() for trace in log_traces]
    for caveat in filter(
        None, (recording.describe_incompleteness() for recording in recordings.values())
    ):
        print(caveat, file=sys.stderr)
    if not is_sampled and out is None:
        create_plain_console().print(*map(format_trace, traces), sep="\n\n")
        return
    out = out or logs[0].recording.log.path.with_name("replay.html")
    check_replaceable(out)
    for log, log_traces in traces_by_log.items():
        log.add_rendered_frames(log_traces, bindings)
    if _is_gif(out):
        write_gif(traces[0], out)
    else:
        write_viewer(build_viewer_content(traces_by_log), out)
    print(f"Wrote {len(traces)} episode{'s' * (len(traces) > 1)} to {out}")


def _bind_world_code(
    plans: list[Any], code: tuple[str, ...], world: str | None, is_rendering: bool
) -> Any:
    """Bind `code` and `world`, which are accepted only to render a user-defined world."""
    from broker.message import WORLD
    from world.user_code.bindings import bind_code
    from world.user_code.requirements import get_required_names, rebind_world

    if not (code or world):
        return {}
    names = {name for plan in plans for name in get_required_names(plan, WORLD)}
    if not (is_rendering and names.issuperset(spec.partition("=")[0] for spec in code) and names):
        flag = "--code" if code else "--world"
        raise BadInput(f"{flag} goes with --verify, or renders a user-defined world to a file")
    bindings = bind_code(code)
    for plan in plans:
        rebind_world(plan, bindings, world)
    return bindings


def _verify_run(
    directory: Path, world_only: bool, code: tuple[str, ...], world: str | None
) -> None:
    from broker.process.scheduling import use_one_thread

    use_one_thread()
    from memefield.console.formatting import escape_control_characters
    from memefield.replays.verification.verifier import verify_log

    verdict = verify_log(directory, world_only=world_only, code=code, world=world)
    print(*map(escape_control_characters, str(verdict).split("\n")), sep="\n")
    if not verdict.agrees:
        sys.exit(1)
