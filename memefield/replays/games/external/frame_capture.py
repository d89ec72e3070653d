"""Captures frames from an external environment's `render`, by replaying logged episodes."""

import base64
import io
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from broker.errors import BadInput
from broker.message import WORLD
from memefield.replays.games.renderers.external import SIZE, count_columns
from memefield.replays.traces.episode_trace import EpisodeTrace
from world.external.construction import preserve_global_rngs
from world.external.env_backend import RecordedEnv
from world.external.rows import FIRST, MOVING, NO_ACTION, build_outcome_dtype
from world.protocol.observation_codec import get_observation_dtype, unpack_senses

type _TraceFinder = Callable[[int, int], EpisodeTrace]

_BOARD_PIXELS = 640


def capture_frames(
    scenario: Any, traces: Sequence[EpisodeTrace], code: Mapping[str, Any], find_trace: _TraceFinder
) -> None:
    """Add rendered frames to the pictures of `traces`.

    `find_trace(episode, stage)` returns another trace of the same lane. A trace that cannot be
    rendered is left unchanged, and the reason is printed to stderr.
    """
    reasons = []
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if scenario.get_code_names(WORLD).difference(code):
        traces, reasons = (), [f"give --world, to have {scenario.world.env} draw them"]
    for trace in traces:
        try:
            with preserve_global_rngs():
                frames = _capture_trace(scenario, trace, code, find_trace)
        except Exception as error:  # an environment without `render` can raise anything
            cause = "" if isinstance(error, BadInput) else f"raised {type(error).__name__}: "
            reasons.append(f"{scenario.world.env} {cause}{error}")
            continue
        for step, step_frames in zip(trace.steps, frames, strict=True):
            step.picture.update(game="external", size=SIZE, frames=step_frames)
    for reason in dict.fromkeys(reasons):
        print(f"note: there are episodes with no pictures: {reason}", file=sys.stderr)


def _capture_trace(
    scenario: Any, trace: EpisodeTrace, code: Mapping[str, Any], find_trace: _TraceFinder
) -> list[Any]:
    """Return, for every step of `trace`, one (seat, data URL, aspect ratio) per environment."""
    environment = RecordedEnv(scenario, trace.stage, code, render_mode="rgb_array")
    # An environment that keeps state across resets usually depends on the previous episode only.
    if scenario.environment_info.remembers and trace.episode:
        for _ in _replay_actions(environment, find_trace(trace.episode - 1, trace.stage)):
            pass
    frames = []
    iter_states = _restore_states if scenario.world.compiled else _replay_actions
    for matches_log in iter_states(environment, trace):
        if not matches_log:
            raise BadInput("does not reproduce the logged observations")
        envs, seats = environment.instance.envs, scenario.environment_info.seats
        names = seats if len(envs) > 1 else [""]
        max_pixels = _BOARD_PIXELS // count_columns(len(envs))
        named_envs = zip(names, envs, strict=True)
        frames.append([(name, *_capture_frame(env, max_pixels)) for name, env in named_envs])
    environment.instance.close()
    return frames


def _replay_actions(environment: RecordedEnv, trace: EpisodeTrace) -> Iterator[bool]:
    """Step the environment through `trace`, and yield whether each observation matches the log."""
    facts = environment.scenario.environment_info
    dtype = build_outcome_dtype(*facts.get_row_widths())
    outcome_bytes = environment.reset(trace.steps[0].picture["seed"])
    for _, picture, _ in trace.steps:
        outcomes = zip(facts.seats, np.frombuffer(outcome_bytes, dtype), strict=True)
        yield all(
            (outcome["senses"] == picture["rows"][seat]["senses"]).all()
            for seat, outcome in outcomes
            if outcome["event"] in (FIRST, MOVING) and seat in picture["rows"]
        )
        if picture["actions"]:
            outcome_bytes = environment.step(
                [picture["actions"].get(seat, NO_ACTION) for seat in facts.seats]
            )


def _restore_states(environment: RecordedEnv, trace: EpisodeTrace) -> Iterator[bool]:
    """Set the environment to every state of `trace`, and yield True.

    A compiled lane sampled its transitions itself, so replaying the actions would diverge. The
    state is written to `s`, where Gymnasium's toy-text environments store it.
    """
    facts = environment.scenario.environment_info
    environment.reset(0)
    for _, picture, _ in trace.steps:
        for seat, env in zip(facts.seats, environment.instance.envs, strict=True):
            row, unwrapped = picture["rows"][seat], env.unwrapped
            if not hasattr(unwrapped, "s"):
                raise BadInput("has no attribute s, which is needed to set its state")
            unwrapped.s = unpack_senses(
                row["senses"][None], get_observation_dtype(picture["spaces"][seat])
            ).item()
            unwrapped.lastaction = None if row["event"] == FIRST else int(row["action"])
        yield True


def _capture_frame(env: Any, max_pixels: int) -> tuple[str, float]:
    """Render `env`, and return a data URL of at most `max_pixels` a side, and its aspect ratio."""
    pixels = np.asarray(env.render())
    if pixels.ndim != 3 or pixels.shape[2] != 3:
        raise BadInput(
            f'renders shape {pixels.shape} in the mode "rgb_array"; expected (height, width, 3)'
        )
    height, width, _ = pixels.shape
    data_url = _encode_data_url(pixels.astype(np.uint8).tobytes(), width, height, max_pixels)
    return data_url, width / height


@lru_cache(maxsize=64)
def _encode_data_url(pixels: bytes, width: int, height: int, max_pixels: int) -> str:
    scale, file = max_pixels / max(width, height), io.BytesIO()
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    method = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BICUBIC
    Image.frombytes("RGB", (width, height), pixels).resize(size, method).save(
        file, "WEBP", method=2
    )
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
