"""Serialises episode traces as game-independent JSON data: shapes, annotations and messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from broker.message import WORLD
from memefield.replays.log.messages import LoggedMessage
from memefield.replays.rendering.scene import Scene, build_legend, build_scene
from memefield.replays.selection.episode_index import LaneLog
from memefield.replays.shapes import OPTIONAL_LAYERS, Shape
from memefield.replays.traces.annotations import RowDescriber, format_rows
from memefield.replays.traces.episode_trace import EpisodeTrace, TraceStep
from memefield.replays.traces.tick_messages import get_delivery_status

_MAX_MESSAGE_ROWS = 40


def build_viewer_content(
    traces_by_lane: Mapping[LaneLog, Sequence[EpisodeTrace]],
) -> dict[str, Any]:
    lanes = list(traces_by_lane)
    replay, runs = lanes[0].replay, list(dict.fromkeys(lane.recording for lane in lanes))
    state_indices: dict[object, int] = {}  # initial state -> index
    images: dict[str, str] = {}  # data URL -> index, since many steps show the same image
    serialised_traces, scenes = [], []
    for lane_index, lane in enumerate(lanes):
        run_key = {"run": runs.index(lane.recording)} if len(runs) > 1 else {}
        for trace in traces_by_lane[lane]:
            trace_scenes = [
                _index_images(build_scene(step.picture), images) for step in trace.steps
            ]
            options = run_key | trace.options
            identifiers = {
                "id": "-".join(f"{name}{value}" for name, value in options.items()),
                "lane": lane_index,
                "field": state_indices.setdefault(trace.initial_state, len(state_indices)),
            }
            serialised_traces.append(
                identifiers | _serialise_trace(trace, trace_scenes, replay.describe_row)
            )
            scenes += trace_scenes
    layers = {shape.layer for scene in scenes for shape in scene.shapes}
    labels = [scenario.label for run in runs for scenario in run.plan.scenarios]
    is_complete = all(run.log.status == "complete" for run in runs)
    legend = build_legend(traces_by_lane[lanes[0]][0], scenes)
    return {
        "name": ", ".join(dict.fromkeys(labels)),
        "caveat": "" if is_complete else "This log is incomplete.",
        "guide": replay.GUIDE,
        "outcomes": replay.OUTCOMES,
        "layers": [layer for layer in OPTIONAL_LAYERS if layer in layers],
        "legend": [(label, _round_points(shapes)) for label, shapes in legend],
        "lanes": [
            {"name": lane.name, "sample": lane.describe_sample_size(len(traces))}
            for lane, traces in traces_by_lane.items()
        ],
        "lanesInAll": sum(len(run.plan.lanes) for run in runs),
        "stories": serialised_traces,
        "images": list(images),
    }


def _index_images(scene: Scene, images: dict[str, str]) -> Scene:
    """Return `scene` with data URLs replaced by their indices in `images`, adding new ones."""

    def index_image(shape: Shape) -> Shape:
        if shape.primitive != "image":
            return shape
        return shape._replace(text=images.setdefault(shape.text, str(len(images))))

    return scene._replace(shapes=[*map(index_image, scene.shapes)])


def _serialise_trace(
    trace: EpisodeTrace, scenes: Sequence[Scene], describe_row: RowDescriber
) -> dict[str, Any]:
    origin, size, _ = scenes[0]
    return {
        "name": trace.name,
        "options": trace.format_options(),
        "summary": trace.format_summary(),
        "outcomes": [outcome for _, outcome in sorted(trace.outcomes.items())],
        "advised": trace.has_advice(),
        "tick": trace.ticks.start,
        "box": (origin, origin, size, size),
        "moments": [
            {
                "shapes": _round_points(scene.shapes),
                "sentences": step.annotations,
                "marks": list(_iter_markers(step)),
                "messages": _serialise_messages(step, describe_row),
            }
            for step, scene in zip(trace.steps, scenes, strict=True)
        ],
    }


def _round_points(shapes: Iterable[Shape]) -> list[Shape]:
    return [
        shape._replace(points=[(round(x, 2), round(y, 2)) for x, y in shape.points])
        for shape in shapes
    ]


def _iter_markers(step: TraceStep) -> Iterator[tuple[str, str]]:
    """Yield (category, tooltip) for every marker that the slider shows at `step`."""
    for category in ("good", "bad"):
        texts = [item.text for item in step.annotations if item.category == category]
        if texts:
            yield category, "\n".join(texts)
    if step.tick_messages.get_delivered_advice():
        yield "advice", "advice arrives"
    if step.tick_messages.get_undelivered_pairs():
        yield "lost", "advice does not arrive"


def _serialise_messages(step: TraceStep, describe_row: RowDescriber) -> list[dict[str, Any]]:
    """Return the messages of `step`, with those between agents first."""

    def serialise_message(message: LoggedMessage, status_suffix: str = "") -> dict[str, Any]:
        return {
            "kind": message.kind,
            "route": f"{message.sender} → {message.receiver}",
            "world": WORLD in (message.sender, message.receiver),
            "fate": get_delivery_status(message) + status_suffix,
            "bytes": message.rows.nbytes,
            "rows": format_rows(message, describe_row, step.picture, _MAX_MESSAGE_ROWS),
        }

    expired = (
        serialise_message(message, ", from an earlier tick")
        for message in step.tick_messages.expired
    )
    entries = chain(map(serialise_message, step.tick_messages.messages), expired)
    return sorted(entries, key=lambda serialised: serialised["world"])
