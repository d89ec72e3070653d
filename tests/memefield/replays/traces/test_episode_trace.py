"""Episode traces, and their text and GIF renderings."""

import re
from collections import Counter

import polars as pl
import pytest
from PIL import Image

from agents.runtime.factory import create_built_in_actor
from broker.message import Message
from memefield.replays.export.tables import read_table
from memefield.replays.games.interface import get_renderer
from memefield.replays.log.messages import read_messages
from memefield.replays.log.recording import Recording
from memefield.replays.rendering import gif
from memefield.replays.rendering.raster import draw_board, draw_scene
from memefield.replays.rendering.scene import build_scene
from memefield.replays.selection.episode_index import LaneLog
from memefield.replays.selection.sampling import select_traces
from memefield.replays.shapes import EVADER, PURSUER
from memefield.replays.traces.tick_messages import get_delivery_status
from world.minefield.rows import PREDATOR
from world.scenarios.loading import load_plan
from world.simulation.clock import Clock

MOVES = ["hard left", "left", "straight", "right", "hard right"]


def iter_missions(run, lane):
    """Yield (trace, rows of the episode table) for every mission of `lane`."""
    log = LaneLog(Recording(run.path), lane)
    table = read_table(run.path, "episodes", lane=lane)
    for (stage, episode_number), rows in table.group_by("stage", "episode"):
        yield log.find_episode_trace(episode_number, stage), rows


@pytest.mark.parametrize("run", ["minefield", "lossy"], indirect=True)
def test_every_mission_has_a_trace_that_matches_the_world(run):
    checked_count = 0
    for trace, rows in iter_missions(run, 1):
        assert trace.outcomes == dict(rows.select("seat", "outcome").rows())
        assert len(trace.steps) - 1 == rows["steps"].max()
        assert trace.steps[-2].tick_messages.tick == rows["tick"].max()
        # The trace computes predators' poses from their actions; `nearby` has the true poses.
        for tick_messages, picture, _ in trace.steps:
            for pose in (
                row for message in tick_messages.get_sent("nearby") for row in message.values()
            ):
                if pose["role"] == PREDATOR and not pose["final"]:
                    expected = pose["x"], pose["y"], pose["heading"]
                    assert picture["predators"][pose["index"]] == expected
                    checked_count += 1
    assert checked_count > 100


def test_payload_bytes_of_traces_sum_to_the_ledger(minefield):
    costs = read_table(minefield.path, "costs", lane=2).filter(
        pl.col("kind").is_in(["ask", "opponent", "advice", "prediction", "fitness"])
    )
    byte_count = sum(trace.count_payload_bytes() for trace, _ in iter_missions(minefield, 2))
    assert byte_count == costs["payload_bytes"].sum()


def test_trace_of_a_batch_is_the_whole_game_in_progress_on_its_board(attack):
    log = LaneLog(Recording(attack.path), 1)
    steps = read_table(attack.path, "steps", lane=1).filter(seat="learner-0", board=4)
    ended = (pl.col("outcome") != "moving").shift(fill_value=False)
    steps = steps.with_columns(game=ended.cum_sum())
    for (stage, episode_number), batch in steps.group_by("stage", "episode"):
        game = steps.filter(stage=stage, game=batch["game"][0])
        trace = log.find_episode_trace(episode_number, stage, 4)
        positions = [
            (step.tick_messages.tick, *step.picture["learner"]) for step in trace.steps[:-1]
        ]
        assert positions == game.select("tick", "x", "y").rows()
        assert trace.outcomes.get("learner-0", "moving") == game["outcome"][-1]


@pytest.mark.parametrize("run", ["lossy", "attack"], indirect=True)
def test_options_of_every_sampled_trace_select_exactly_that_trace(run, command):
    log = LaneLog(Recording(run.path), 1)
    traces = select_traces([log])[log]
    assert len({trace.format_options() for trace in traces}) == len(traces) > 10
    for trace in traces:
        out = command("replay", run.path, *trace.format_options().split())[1]
        assert out.startswith(f"{trace.title}\n{trace.format_options()}\n")
        assert [*map(int, re.findall(r"^tick (\d+)$", out, re.MULTILINE))] == [*trace.ticks]
        assert log.find_trace_at_tick(trace.ticks[-1]).options == trace.options


def list_annotation_texts(trace):
    return [annotation.text for step in trace.steps for annotation in step.annotations]


def test_annotated_captors_match_the_captures_in_observations(minefield):
    annotated, credited, verbs = Counter(), Counter(), set()
    for lane in range(3):
        for trace, _ in iter_missions(minefield, lane):
            for text in list_annotation_texts(trace) if trace.episode < 29 else ():
                if match := re.match(
                    r"(?:nav\S+ (drives) into .* at|pred.* (captures?) nav)", text
                ):
                    annotated.update((lane, seat) for seat in re.findall(r"predator-\d", text))
                    verbs.add(match[1] or match[2])
        # A capture is credited in the predator's next observation, which may open the next mission.
        last_trace = LaneLog(Recording(minefield.path), lane).find_episode_trace(29)
        assert "drives into" not in " ".join(
            annotation.text for annotation in last_trace.steps[0].annotations
        )
        for message in read_messages(minefield.path, kinds=["observe"], lane=lane):
            if message.receiver.startswith("predator") and message.tick <= last_trace.ticks.start:
                credited[lane, message.receiver] += int(message.rows["captures"][0])
    assert annotated == +credited
    assert verbs >= {"drives", "captures"}


def test_capture_marker_shows_navigator_and_captor_numbers(minefield):
    trace, index, match = next(
        (trace, index, match)
        for trace, _ in iter_missions(minefield, 0)
        for index, step in enumerate(trace.steps)
        for annotation in step.annotations
        if (match := re.match(r"navigator-(.) drives into predator-(.) at", annotation.text))
    )
    texts = {
        (shape.layer, shape.text) for shape in build_scene(trace.steps[index + 1].picture).shapes
    }
    assert {("endings", match[1]), ("captures", match[2])} <= texts


@pytest.mark.parametrize("run", ["minefield", "attack"], indirect=True)
def test_fatal_move_is_never_listed_as_safe(run):
    counts = Counter()
    for trace in LaneLog(Recording(run.path), 0).sample_traces(3):
        for _, _, annotations in trace.steps:
            for text in (
                annotation.text
                for annotation in annotations
                if annotation.category == "bad" and ";" in annotation.text
            ):
                seat = re.search(r"(navigator|learner)-\d", text)[0]
                moves = (
                    re.match(f"{seat} (?:goes (.*?) (?:in)?to|(stay)s at)", annotation.text)
                    for annotation in annotations
                )
                move = next(filter(None, moves))
                safe_moves = re.split(", | and ", re.split(" was | were ", text)[-1])
                assert (move[1] or move[2]) not in safe_moves
                counts["no move was safe" in text] += 1
    assert counts[False] > 5


def test_move_onto_a_predator_is_fatal_in_every_prediction(minefield):
    checked_count = 0
    for trace in (trace for lane in range(3) for trace, _ in iter_missions(minefield, lane)):
        for tick_messages, picture, annotations in trace.steps:
            legal = {m.receiver: m.rows["legal"][-1] for m in tick_messages.get_sent("observe")}
            predictions = [
                annotation.text for annotation in annotations if annotation.category == "prediction"
            ]
            for message, text in zip(
                tick_messages.get_sent("prediction"), predictions, strict=True
            ):
                for action, answer in enumerate(message.rows["answers"][0]):
                    if answer == 255 and legal[message.receiver] >> action & 1:
                        collision_moves = re.findall(
                            r"you drive into predator-.*? if you go ([^;]*)", text
                        )
                        assert MOVES[action] in collision_moves
                        assert {pose[:2] for pose in picture["predators"]} & {*picture["fatal"]}
                        checked_count += 1
    assert checked_count > 10


def test_trace_lists_every_message_once_with_its_delivery_status(lossy):
    status_counts = Counter(
        get_delivery_status(message)
        for trace, _ in iter_missions(lossy, 0)
        for step in trace.steps
        for message in step.tick_messages.get_sent("advice")
    )
    ledger = read_table(lossy.path, "costs", lane=0).filter(kind="advice").sum().row(0, named=True)
    columns = {"": "delivered", "lost": "lost", "late": "late", "over budget": "over_budget"}
    assert status_counts == Counter({status: ledger[column] for status, column in columns.items()})


def test_two_runs_are_shown_from_the_same_initial_state(minefield, conv_run, attack, command):
    out = command("replay", minefield.path, conv_run.path, "--episode", 3)[1]
    first, second = re.findall(r"^(.*), seed (\d).*\n.*\n\n((?:.+\n)+)", out, re.MULTILINE)
    assert (first[:2], second[:2]) == (("etl-p", "1"), ("conv", "1"))
    assert first[2] == second[2]
    assert "different games" in command("replay", minefield.path, attack.path)[2]


def test_text_shows_question_prediction_advice_and_move(minefield, command):
    steps = read_table(minefield.path, "steps", lane=1)
    predictions = read_table(minefield.path, "messages", lane=1).filter(kind="prediction")
    step = steps.join(predictions, left_on=["tick", "seat"], right_on=["tick", "receiver"]).row(
        0, named=True
    )
    status, out, _ = command("replay", minefield.path, "--episode", step["episode"], "--lane", 1)
    tick_text = out.split(f"tick {step['tick']}\n")[1].split("\n\n")[0]
    student, teacher = step["seat"], step["teacher"]
    assert status == 0
    assert f"{student} asks {teacher}\n" in tick_text
    assert f"{teacher} predicts for {student}: predator-" in tick_text
    assert f"{teacher} advises {student}: {MOVES[step['advice']]}\n" in tick_text
    assert f"{student} goes {MOVES[step['action']]} to" in tick_text


def test_text_marks_undelivered_advice(lossy, command):
    step = read_table(lossy.path, "steps", lane=0).filter(advice_arrived=False).row(0, named=True)
    out = command("replay", lossy.path, "--episode", step["episode"], "--stage", step["stage"])[1]
    lines = out.split(f"tick {step['tick']}\n")[1].split("\n\n")[0].splitlines()
    (advice,) = (line for line in lines if f"advises {step['seat']}" in line)
    (move,) = (line for line in lines if f"{step['seat']} goes" in line)
    assert advice.endswith(("(lost)", "(late)", "(over budget)"))
    assert "advi" not in move


def test_custom_kinds_are_shown_and_labels_are_escaped(custom, command):
    for arguments in (["replay", custom.path, "--episode", 1], ["costs", custom.path]):
        out = command(*arguments)[1]
        assert "[red]$script\\x1b[2J" in out
        assert "gossip" in out
    assert "{'say': '<b>hello</b>', 'seed': 3}" in command("replay", custom.path, "--episode", 1)[1]


def test_custom_row_layout_is_shown_as_hex_even_if_its_kind_is_also_a_note(play, command):
    def make_actor(config):
        actor = create_built_in_actor(config)
        handle, seat = actor.handle, config.seat
        extra_messages = [
            Message("placement", seat, "navigator-0", 5, b"\0\0\0\xc1\x07"),
            Message("ping", seat, "navigator-0", 3, b"\0\0\0"),
        ]
        actor.handle = lambda *frame: extra_messages + handle(*frame)
        return actor

    run = play(
        "conv", {"episodes": 2, "predator.drill_episodes": 50}, agents={"predator-0": make_actor}
    )
    out = command("replay", run.path, "--episode", 1)[1]
    assert "predator-0 sends navigator-0 placement: 0xc107" in out
    assert "predator-0 sends navigator-0 ping" in out
    assert read_table(run.path, "steps").height == run.read_summary()["agent_steps"]


def test_truncated_log_shows_its_unfinished_last_episode(minefield, tmp_path, command):
    truncated_log = tmp_path / "cut.mcap"
    truncated_log.write_bytes(minefield.log.read_bytes()[: minefield.log.stat().st_size // 2])
    last_episode = Recording(truncated_log).log.read_episode_index(-1)[0]
    status, out, error = command("replay", truncated_log, "--episode", last_episode)
    assert (status, "the log stops before the end" in out, "incomplete" in error) == (0, True, True)
    status, _, error = command("replay", truncated_log, "--episode", last_episode + 1)
    assert (status, f"has episodes 0 to {last_episode}" in error, "incomplete" in error) == (
        2,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--episode 30", "has episodes 0 to 29"),
        ("--episode -1", "has episodes 0 to 29"),
        ("--episode 0 --lane 3", "lanes are 0 to 2"),
        ("--episode 0 --stage 1", "no stage 1"),
        ("--episode 0 --board 1", "no board 1"),
        ("--tick -1", "no tick -1"),
        ("--tick 99999", "no tick 99999"),
        ("--tick 1 --episode 1", "not both"),
        ("--tick 1 --stage 0", "give --episode"),
        ("--out a.gif", "give --episode"),
        ("--episode 0 --lane 0 --lane 1 --out a.gif", "one lane of one run"),
        ("--out a.png", "should end in .html or .gif"),
        ("--code mine=a.py:A", "--code goes with --verify"),
        ("--verify --lane 1", "checks the whole log"),
    ],
)
def test_invalid_options_are_rejected_with_the_reason(minefield, command, options, reason):
    status, out, error = command("replay", minefield.path, *options.split())
    assert (status, out, reason in error) == (2, "", True)


@pytest.mark.parametrize("name", ["replay", "costs", "export", "watch"])
def test_error_names_a_path_that_is_not_a_run(name, tmp_path, command):
    (tmp_path / "notes.txt").write_text("not a log")
    for path in (tmp_path, tmp_path / "notes.txt", tmp_path / "absent"):
        status, _, error = command(name, path)
        assert (status, str(path) in error) == (2, True)


@pytest.mark.parametrize("run", ["minefield", "attack"], indirect=True)
def test_gif_has_one_frame_per_step_and_captions_equal_to_the_text(
    run, tmp_path, command, monkeypatch
):
    caption_lines, draw_frame = [], gif._draw_frame

    def record_caption(background, scene, caption):
        caption_lines.extend(text for _, text in caption[1:])
        return draw_frame(background, scene, caption)

    monkeypatch.setattr(gif, "_draw_frame", record_caption)
    assert command("replay", run.path, "--episode", 2, "--out", tmp_path / "e.gif")[0] == 0
    with Image.open(tmp_path / "e.gif") as image:
        assert image.n_frames == len(LaneLog(Recording(run.path), 0).find_episode_trace(2).steps)
    ticks = command("replay", run.path, "--episode", 2)[1].split("\n\n", 2)[2].split("\n\n")[:-1]
    assert " ".join(" ".join(caption_lines).split()).startswith(" ".join(" ".join(ticks).split()))


@pytest.mark.parametrize(
    ("picture", "evader", "pursuer"),
    [
        (
            {"game": "minefield", "target": [0, 0], "mines": []}
            | {"navigators": [[2, 9, 0]], "predators": [[7, 3, 5]]},
            (25, 95),
            (75, 35),
        ),
        ({"game": "attack", "learner": [2, 9], "attackers": [[22, 10]]}, (25, 25), (74, 84)),
    ],
)
def test_agents_are_drawn_on_their_cells(picture, evader, pursuer):
    image = draw_board(get_renderer(picture), picture | {"size": 12}, pixels=1200)
    colours = [image.getpixel((10 * x - 5, 10 * y - 5)) for x, y in (evader, pursuer)]
    assert [f"#{bytes(colour).hex()}" for colour in colours] == [EVADER, PURSUER]


@pytest.mark.parametrize("scenario", ["conv", "attack-e15"])
def test_dashboard_picture_of_either_game_can_be_drawn(scenario):
    assert draw_scene(build_scene(Clock(load_plan(scenario)).game.describe_board(0)), 384).size == (
        384,
        384,
    )


def test_move_blocked_by_a_wall_is_annotated(attack):
    steps = read_table(attack.path, "steps", lane=0).filter(seat="learner-0", board=0)
    expected_ticks = steps.filter(x=0, action=3)["tick"]
    annotated_ticks = [
        step.tick_messages.tick
        for trace in LaneLog(Recording(attack.path), 0).sample_traces(3)
        for step in trace.steps
        if any(
            annotation.text.startswith("learner-0 goes left into a wall")
            for annotation in step.annotations
        )
    ]
    assert annotated_ticks == expected_ticks.to_list() != []
