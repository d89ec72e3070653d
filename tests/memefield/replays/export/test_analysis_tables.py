"""The `mechanisms`, `advice` and `predictions` tables, against the ledger and the raw log."""

import math
import struct
from collections import Counter, defaultdict
from functools import cache
from statistics import mean

import msgpack
import polars as pl
import pytest
from mcap.reader import make_reader
from polars.testing import assert_frame_equal

from agents.opponents.prediction import Forecaster
from memefield.analysis.result_set import ResultSet
from memefield.replays.export.log_chunks import iter_log_chunks
from memefield.replays.export.prediction_table import read_sent_predictions
from memefield.replays.export.tables import read_table as read_uncached_table
from memefield.replays.log.recording import Recording
from memefield.reports.common_sections.log_analysis import build_log_section
from memefield.reports.log_totals import read_log_totals
from tests.memefield.paced import play_paced

read_table = cache(read_uncached_table)
EPISODE = ["lane", "stage", "episode"]
MECHANISMS = {
    "fitness": "teacher-selection",
    "ask": "meme-transmission",
    "advice": "meme-transmission",
    "opponent": "opponent-state",
    "prediction": "predicted-action",
    "model": "model-sharing",
}


def iter_raw_messages(run):
    """Yield (tick, event, kind, sender, receiver, rows as bytes), with no code of the product."""
    with run.log.open("rb") as file:
        for _, _, record in make_reader(file).iter_messages(topics=["tick"]):
            tick, journal = msgpack.unpackb(record.data)
            for event, _, items in journal:
                for *route, width, payload in items:
                    rows = [payload[i : i + width] for i in range(0, len(payload), width)]
                    yield tick, event, *route, rows


@pytest.fixture(scope="module")
def evaluated(play_in_small_chunks):
    """Late advice that is passed on, and evaluations between the training ticks."""
    settings = {"seeds": "0-1", "episodes": 12, "predator.drill_episodes": 50}
    settings |= {"evaluation": {"every": 4, "episodes": 2}, "transfer.reuse": True}
    return play_in_small_chunks("etl-p", settings | {"link": {"delay": 2, "delay_chance": 0.4}})


@pytest.fixture(scope="module")
def predictions(lossy):
    return read_table(lossy.path, "predictions")


def test_mechanisms_match_a_count_from_the_raw_log(lossy):
    expected, episodes = Counter(), {}
    for _, event, kind, sender, receiver, rows in iter_raw_messages(lossy):
        for row in rows:
            if kind == "placement":
                lane, _, *episodes[lane] = struct.unpack_from("<HBBI", row)
            elif event == "sent" and kind in MECHANISMS:
                episode = episodes.get(row[0], (None, None))
                expected[row[0], *episode, MECHANISMS[kind], sender, receiver] += len(row)
    table = read_table(lossy.path, "mechanisms")
    actual = table.select(*EPISODE, "mechanism", "sender", "receiver", "payload_bytes").rows()
    assert Counter(actual) == Counter((*key, size) for key, size in expected.items())
    assert set(table["mechanism"]) == set(MECHANISMS.values())


@pytest.mark.parametrize("run", ["attack", "custom", "evaluated"], indirect=True)
def test_mechanisms_sum_to_the_ledger(run):
    key = ["lane", "sender", "receiver"]
    costs = pl.read_parquet(run.costs).filter(
        pl.col("sender") != "world", pl.col("receiver") != "world"
    )
    table = read_table(run.path, "mechanisms")
    actual, expected = (
        rows.group_by(key).agg(pl.sum("rows", "payload_bytes")).sort(key) for rows in (table, costs)
    )
    assert len(expected)
    assert_frame_equal(actual, expected)
    assert table.select(*EPISODE, "mechanism", "sender", "receiver").is_unique().all()


def assert_advice_matches_the_ledger(run, advice):
    actual = advice.group_by("lane", sender="teacher", receiver="student").agg(
        rows=pl.len(), delivered=pl.sum("is_delivered")
    )
    expected = pl.read_parquet(run.costs).filter(kind="advice").select(actual.columns)
    assert len(expected)
    assert sorted(actual.rows()) == sorted(expected.rows())


def assert_outcomes_match_the_episode_table(run, advice):
    episodes = pl.read_parquet(run.episodes).rename({"seat": "student"})
    joined = advice.join(episodes, [*EPISODE, "student"], "left")
    assert joined["episode_outcome"].to_list() == joined["outcome"].to_list()


@pytest.mark.parametrize("run", ["lossy", "attack", "evaluated"], indirect=True)
def test_advice_matches_the_ledger_the_measures_and_the_episodes(run):
    advice = read_table(run.path, "advice")
    assert_advice_matches_the_ledger(run, advice)
    followed = pl.read_parquet(run.measures).filter(name="advice_followed")["value"].sum()
    assert advice["is_followed"].sum() == followed > 0
    if run.read_summary()["game"] == "minefield":
        assert_outcomes_match_the_episode_table(run, advice)


def test_outcome_in_a_batch_is_that_of_the_game_on_the_board(attack):
    expected, outcomes = {}, {}
    steps = read_table(attack.path, "steps").filter(seat="learner-0").reverse()
    for lane, stage, board, tick, outcome in steps[
        "lane", "stage", "board", "tick", "outcome"
    ].rows():
        if outcome != "moving":
            outcomes[lane, stage, board] = outcome
        expected[lane, board, tick] = outcomes.get((lane, stage, board))
    rows = read_table(attack.path, "advice")["lane", "board", "tick", "episode_outcome"].rows()
    assert [row[3] for row in rows] == [expected.get(row[:3]) for row in rows]
    assert len({row[3] for row in rows}) > 2


def test_age_is_that_of_the_stale_notification(evaluated):
    expected = Counter(
        (tick, row[0], student, *struct.unpack("<BI", row[-5:]))
        for tick, event, kind, _, student, rows in iter_raw_messages(evaluated)
        for row in rows
        if (event, kind) == ("sent", "stale-ask")
    )
    advice = read_table(evaluated.path, "advice")
    late = advice.filter(is_delivered=False)["tick", "lane", "student", "action", "age_ticks"]
    assert expected
    assert Counter(late.rows()) == expected
    assert set(advice.filter("is_delivered")["age_ticks"]) == {0}


def test_advice_that_missed_a_deadline_is_listed_as_not_delivered(tmp_path):
    def is_late(seat, round_):
        return (round_.cue, round_.tick % 3) == ("answer", 0)

    settings = {"seeds": 0, "episodes": 6, "predator.drill_episodes": 50}
    run = play_paced("etl-p", settings, tmp_path / "run", is_late)
    advice = read_table(run.path, "advice")
    assert_advice_matches_the_ledger(run, advice)
    assert_outcomes_match_the_episode_table(run, advice)
    assert not advice["is_delivered"].all()
    assert not advice.filter(is_delivered=False)["is_followed"].any()


@pytest.mark.parametrize("run", ["lossy", "evaluated"], indirect=True)
def test_mean_of_predictions_equals_the_measure(run):
    is_correct = pl.col("predicted_action") == pl.col("actual_action")
    table = read_table(run.path, "predictions")
    actual = table.group_by(*EPISODE, seat="student").agg(value=is_correct.mean())
    expected = pl.read_parquet(run.measures).filter(name="prediction_accuracy")
    assert 0 < expected["value"].mean() < 1
    assert_frame_equal(actual, expected.select(actual.columns), check_row_order=False)


def test_predictions_match_the_raw_log(lossy, predictions):
    actions, answers = {}, {}
    for tick, event, kind, sender, receiver, rows in iter_raw_messages(lossy):
        for row in rows:
            if kind == "act":
                actions[tick, row[0], sender] = row[3]
            elif (event, kind) == ("sent", "prediction"):
                answers[tick, row[0], sender, receiver, f"predator-{row[3]}"] = row[4:]
    for lane, _, _, tick, predictor, student, opponent, model, *pair in predictions.rows():
        assert pair[1] == actions[tick, lane, opponent]
        if predictor == student:
            assert model == "true"
        else:
            move = actions[tick, lane, student]
            assert pair[0] == answers[tick, lane, predictor, student, opponent][move]


def test_sent_predictions_from_the_log_equal_the_simulated_ones(lossy, predictions):
    recording = Recording(lossy.path)
    students = recording.plan.sides[0]
    actual = pl.concat(
        read_sent_predictions(chunk, students) for chunk in iter_log_chunks(recording)
    )
    expected = predictions.filter(pl.col("predictor") != pl.col("student"))
    assert 0 < len(expected) < len(predictions)
    assert_frame_equal(actual, expected, check_row_order=False)


def test_log_that_differs_from_the_simulation_gives_the_sent_predictions(
    lossy, predictions, monkeypatch
):
    monkeypatch.setattr(Forecaster, "send_threats", lambda *_: None)
    with pytest.warns(UserWarning, match="only what teachers sent, because the simulation differs"):
        actual = read_uncached_table(lossy.path, "predictions")
    is_sent = pl.col("predictor") != pl.col("student")
    assert_frame_equal(actual.filter(is_sent), predictions.filter(is_sent))
    assert len(actual) < len(predictions)


def test_report_section_agrees_with_the_tables(lossy, predictions):
    section = build_log_section(ResultSet(lossy.path), read_log_totals([lossy.path], None))
    tables = {item.name: item.to_dataframe() for item in section.items}
    seed_count, costs = 2, pl.read_parquet(lossy.costs)

    # 30 episodes make bins of 2. A `fitness` row has 11 bytes.
    fitness = costs.filter(kind="fitness").sum()
    charged_bytes = 11 * (fitness["rows"] - fitness["over_budget"]).item() / seed_count
    row = tables["mechanism-costs"].filter(mechanism="teacher-selection")
    assert row["payload, kB"].item() == pytest.approx(charged_bytes / 1e3)
    curve = tables["mechanism-curves"].filter(series="teacher-selection")
    assert curve["missions"].to_list() == [*range(2, 31, 2)]
    assert 2 * curve["bytes per episode"].sum() == pytest.approx(charged_bytes)

    advice = read_table(lossy.path, "advice").filter("is_followed", teacher="navigator-0")
    outcomes = advice.unique([*EPISODE, "student"])["lane", "episode_outcome"]
    row = tables["teachers"].filter(teacher="navigator-0")
    asked = costs.filter(kind="ask", receiver="navigator-0")["rows"].sum()
    assert row["asked", "followed", "episodes followed in"].row(0) == tuple(
        count / seed_count for count in (asked, len(advice), len(outcomes))
    )
    shares = tables["teacher-outcomes"].filter(teacher="navigator-0")["outcome", "%"]
    expected = Counter()
    for lane, outcome in outcomes.rows():
        expected[outcome] += 100 / len(outcomes.filter(lane=lane)) / seed_count
    assert dict(shares.rows()) == pytest.approx(expected)

    own = predictions.filter(model="true", opponent="predator-0")
    by_lane = own.group_by("lane").agg(
        pl.col("predicted_action").eq(pl.col("actual_action")).mean()
    )
    row = tables["prediction-accuracy"].filter(model="true", opponent="predator-0")
    assert row["right, %"].item() == pytest.approx(100 * by_lane["predicted_action"].mean())
    assert "prediction-curves" in tables


@pytest.fixture(scope="module")
def stepped(play_in_small_chunks):
    """Stages of 23, 31 and 146 steps, so bins of 10. Each stage may truncate an episode."""
    settings = {"seeds": "0-2", "steps": 146, "predator.drill_episodes": 50}
    settings |= {"curriculum.stages": [{"steps": 23}, {"steps": 31}], "transfer.first_episode": 0}
    evaluation = {"every_steps": 73, "episodes": 1}
    return play_in_small_chunks("etl-p", settings | {"evaluation": evaluation})


@pytest.fixture(scope="module")
def stepped_totals(stepped):
    return read_log_totals([stepped.path], None)


def test_episode_that_steps_truncated_has_no_outcome(stepped, stepped_totals):
    episodes = pl.read_parquet(stepped.episodes).rename({"seat": "student"})
    rows = read_table(stepped.path, "advice").join(episodes, [*EPISODE, "student"], "left")
    assert {"unfinished", "mine"} <= set(rows["outcome"])
    expected = [None if outcome == "unfinished" else outcome for outcome in rows["outcome"]]
    assert rows["episode_outcome"].to_list() == expected
    all_episodes = stepped_totals.outcomes.filter(pl.col("teacher").is_null())
    assert all_episodes["episodes"].sum() == episodes["games"].sum()


def test_report_section_bins_by_step_in_a_run_that_counts_steps(stepped, stepped_totals):
    ends = {}  # by lane, stage and episode: steps over all stages
    for *key, step in pl.read_parquet(stepped.episodes).select(*EPISODE, "step").rows():
        ends[*key,] = max(ends.get((*key,), 0), (0, 23, 54)[key[1]] + step)
    bins = {key: math.ceil(end / 10) * 10 for key, end in ends.items()}
    step_counts, byte_counts, previous_ends = Counter(), Counter(), Counter()
    for key, end in sorted(ends.items()):
        step_counts[bins[key], key[0]] += end - previous_ends[key[0]]
        previous_ends[key[0]] = end
    costs = read_table(stepped.path, "mechanisms").filter(mechanism="meme-transmission")
    for *key, size in costs.select(*EPISODE, "payload_bytes").rows():
        byte_counts[bins[*key,], key[0]] += size
    rates = defaultdict(list)
    for (bin_end, lane), step_count in step_counts.items():
        rates[bin_end].append(byte_counts[bin_end, lane] / step_count)

    section = build_log_section(ResultSet(stepped.path), stepped_totals)
    tables = {item.name: item.to_dataframe() for item in section.items}
    curve = tables["mechanism-curves"].filter(series="meme-transmission")
    actual = dict(curve["steps", "bytes per step"].rows())
    assert actual == pytest.approx({bin_end: mean(values) for bin_end, values in rates.items()})
    assert tables["prediction-curves"]["steps"].max() == 200
