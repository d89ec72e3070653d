"""The `steps` table, the episode text and the teaching matrix when several teachers answer."""

import csv
import json
from collections import Counter, defaultdict

import polars as pl
import pytest

from broker.message import Message
from broker.message_log.reader import LogReader
from memefield.analysis.result_set import ResultSet
from memefield.replays.export.advice_columns import join_answers
from memefield.replays.export.tables import export_tables, read_table
from memefield.reports.common_sections.messages import build_teaching_section
from tests.memefield.paced import play_paced
from world.simulation.clock import OVERDUE_ROUND

SMALL_FIELD = {"seeds": "0-1", "episodes": 40, "world.size": 5, "world.mines": 1}
ASK_EVERYONE = {"transfer.method": "adhoc-visit", "transfer.asking": 0.01, "transfer.giving": 9.0}
VARIANTS = {
    "perfect link": {},
    "lossy link": {"link": {"loss": 0.3, "delay": 2, "delay_chance": 0.3}},
    "budgets": {"link.budget": 900, "transfer.budget": 150},
}
STEP = ["tick", "lane", "seat"]


@pytest.fixture(scope="module", params=VARIANTS)
def run(request, play):
    settings = SMALL_FIELD | ASK_EVERYONE | VARIANTS[request.param]
    return play("classic-conv", settings)


@pytest.fixture(scope="module")
def steps(run):
    return read_table(run.path, "steps")


@pytest.fixture(scope="module")
def logged_answers(run):
    """{(tick, lane, student): {teacher: (action, arrived)}}, from the raw bytes of the log."""
    answers = defaultdict(dict)
    for tick in LogReader(run.log).iter_ticks():
        for event, _, items in tick.decode_journal():
            for item in items:
                if isinstance(item, Message) and item.kind == "advice":
                    for offset in range(0, len(item.payload), item.width):
                        lane, action = item.payload[offset], item.payload[offset + 3]
                        step = tick.number, lane, item.receiver
                        answers[step][item.sender] = action, event == "sent"
    return answers


def test_answers_column_lists_every_logged_answer(steps, logged_answers):
    listed_answers = {
        (tick, lane, seat): {row["teacher"]: (row["advice"], row["arrived"]) for row in answers}
        for tick, lane, seat, answers in steps.select(*STEP, "answers").rows()
        if answers
    }
    assert listed_answers == logged_answers
    assert any(len(set(answers.values())) > 1 for answers in logged_answers.values())
    assert steps["answers"].null_count() == 0
    assert steps.select(STEP).is_unique().all()


def test_documented_query_agrees_with_advice_followed(run, steps):
    counts = dict(pl.read_parquet(run.measures).group_by("name").agg(pl.sum("value")).rows())
    advised = steps.filter(advice_arrived=True)
    assert len(advised) == counts["advice_received"] > 0
    assert (advised["action"] == advised["advice"]).sum() == counts["advice_followed"]


def test_teacher_and_advice_columns_describe_one_logged_answer(steps, logged_answers):
    for step in steps.drop_nulls("teacher").iter_rows(named=True):
        answers = logged_answers[step["tick"], step["lane"], step["seat"]]
        assert answers[step["teacher"]] == (step["advice"], step["advice_arrived"])
    assert steps["teacher"].count() == len(logged_answers)


def test_teaching_matrix_counts_every_answer_that_arrived(run, logged_answers):
    expected = Counter()
    for (*_, student), answers in logged_answers.items():
        for teacher, (_, arrived) in answers.items():
            expected[teacher, student] += arrived / 2  # the mean of two seeds
    (matrix,) = build_teaching_section(ResultSet(run.path), ["classic-conv"]).items
    assert matrix.counts["classic-conv"] == +expected  # without the zeros


@pytest.mark.parametrize("run", ["perfect link"], indirect=True)
def test_episode_text_names_the_followed_teachers_only_if_answers_differ(
    run, steps, logged_answers, command
):
    examples = {}  # by the number of distinct advised actions: the first such step and its text
    for step in steps.filter(advice_arrived=True, lane=0).iter_rows(named=True):
        answers = logged_answers[step["tick"], 0, step["seat"]]
        actions = {teacher: action for teacher, (action, arrived) in answers.items() if arrived}
        followed = [teacher for teacher, action in actions.items() if action == step["action"]]
        distinct_count = len(set(actions.values()))
        expected_suffix = "as advised" if distinct_count == 1 else f"as advised by {followed[0]}"
        examples.setdefault(distinct_count, (step, answers, expected_suffix))
    assert examples.keys() == {1, 2}
    for step, answers, expected_suffix in examples.values():
        text = command("replay", run.path, "--episode", step["episode"])[1]
        lines = text.split(f"tick {step['tick']}\n")[1].split("\n\n")[0].splitlines()
        assert sum(f"advises {step['seat']}" in line for line in lines) == len(answers)
        (move,) = (line for line in lines if f"{step['seat']} goes" in line)
        assert move.endswith(expected_suffix)


@pytest.mark.parametrize("run", ["lossy link"], indirect=True)
def test_csv_export_writes_answers_as_json(run, steps, tmp_path):
    export_tables(run.path, tmp_path, csv=True)
    with (tmp_path / "steps.csv").open(newline="") as file:
        exported = [json.loads(row["answers"]) for row in csv.DictReader(file)]
    assert exported == steps["answers"].to_list()


def join_to_one_step(action, advice_rows):
    """`advice_rows` holds (teacher, advised action, journal event)."""
    key = {"tick": 7, "lane": 0, "board": 0, "seat": "student-0"}
    names = ("peer", "action", "journal_event")
    rows = pl.DataFrame([key | dict(zip(names, row, strict=True)) for row in advice_rows])
    return join_answers(pl.DataFrame([key | {"action": action}]), rows).row(0, named=True)


@pytest.mark.parametrize(
    ("action", "lost_teachers", "expected"),
    [
        (2, "", ("b", 2, True)),
        (2, "b", ("c", 2, True)),
        (4, "", ("a", 1, True)),
        (1, "a", ("b", 2, True)),
        (2, "abc", ("a", 1, False)),
    ],
)
def test_reported_answer_is_the_followed_else_the_first_arrived_else_the_first(
    action, lost_teachers, expected
):
    advice = {"a": 1, "b": 2, "c": 2}
    rows = [(teacher, advised, "sent") for teacher, advised in advice.items()]
    rows += [(teacher, advice[teacher], "lost") for teacher in lost_teachers]
    step = join_to_one_step(action, rows)
    assert (step["teacher"], step["advice"], step["advice_arrived"]) == expected


def test_overdue_answer_to_an_earlier_tick_is_not_listed_for_this_step(tmp_path):
    def is_late(seat, round_):
        return (seat, round_.cue, round_.tick % 2) == ("navigator-0", "answer", 0)

    settings = SMALL_FIELD | ASK_EVERYONE | {"episodes": 20}
    run = play_paced("classic-conv", settings, tmp_path, is_late)
    sent = read_table(run.path, "messages").filter(kind="advice", event="sent")
    in_time = sent.filter(pl.col("round") != OVERDUE_ROUND)
    answers = read_table(run.path, "steps")["answers"].explode().drop_nulls().struct.unnest()
    assert Counter(answers["teacher"]) == Counter(in_time["sender"]) != Counter(sent["sender"])
