from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest

from broker.errors import SeatFault
from broker.message import ACT, WORLD, Message
from broker.message_log.reader import LogReader
from world.attack.game import AttackAvoidance
from world.attack.rows import BATCH, EVENTS, OBSERVE
from world.games import EVADERS, PURSUERS
from world.scenarios.loading import load_plan

MOVES = [(0, 0), (0, 1), (0, -1), (-1, 0), (1, 0)]
MAX_STEPS = 9


def get_positions(row):
    return [int(row["x"]), int(row["y"])], row["attackers"][: row["stage"]].tolist()


def step_reference(row, action, attacker_actions):
    """Play one step by a reference implementation of the rules. Return (event, positions).

    In attack-e15, a stage's index equals its number of attackers.
    """
    (x, y), attackers = get_positions(row)
    cell = np.clip(np.add((x, y), MOVES[action]), 0, 11).tolist()
    if cell[1] == 11:
        return "goal" if cell[0] in (4, 5, 6, 7) else "forbidden", (cell, attackers)
    if not any([x // 3, y // 3] == cell for x, y in attackers):
        attackers = [
            np.clip((x + move % 3 - 1, y + move // 3 - 1), 0, (35, 32)).tolist()
            for (x, y), move in zip(attackers, attacker_actions, strict=True)
        ]
    is_caught = any([x // 3, y // 3] == cell for x, y in attackers)
    return "caught" if is_caught else "moving", (cell, attackers)


def test_logged_games_match_the_reference_rules_and_the_episode_table(play):
    settings = {"batches": 5, "boards": 6, "samples": 120, "world.steps": MAX_STEPS}
    run_directory = play("attack-e15", settings)
    expected, ages, counts, batch = {}, Counter(), defaultdict(Counter), None
    for tick in LogReader(run_directory.log).iter_ticks():
        messages = {
            (message.kind, message.sender, message.receiver): message
            for entry in tick.decode_journal()
            for message in entry.items
        }
        if not messages:
            continue

        def index_by_board(dtype, *header, messages=messages):
            rows = messages[header].rows(dtype) if header in messages else ()
            return {row["board"]: row for row in rows}

        rows = index_by_board(OBSERVE, "observe", WORLD, "learner-0")
        endings = index_by_board(OBSERVE, "ending", WORLD, WORLD)
        for board, row in rows.items():
            if EVENTS[row["event"]] == "first":
                ages[board] = 0
                continue
            event, expected_positions = expected[board]
            event = "timeout" if event == "moving" and ages[board] == MAX_STEPS else event
            assert EVENTS[row["event"]] == event
            assert get_positions(row if event == "moving" else endings[board]) == expected_positions
            counts[batch].update([event, "steps"])
            ages[board] *= event == "moving"
        if ("batch", WORLD, WORLD) in messages:
            batch = messages["batch", WORLD, WORLD].rows(BATCH)[["stage", "episode"]].item()
        acts = index_by_board(ACT, "act", "learner-0", WORLD)
        attacker_acts = [index_by_board(ACT, "act", f"attacker-{n}", WORLD) for n in range(3)]
        for board, row in rows.items():
            moves = [
                int(seat_acts[board]["action"]) for seat_acts in attacker_acts if board in seat_acts
            ]
            expected[board] = step_reference(
                row, acts[board]["action"], moves or [4] * row["stage"]
            )
            ages[board] += 1

    table = pl.read_parquet(run_directory.episodes)
    assert list(counts) == table.select("stage", "episode").rows() == list(np.ndindex(4, 5))
    columns = {"success": "goal"} | {n: n for n in ("caught", "forbidden", "timeout", "steps")}
    for column, event in columns.items():
        assert table[column].to_list() == [count[event] for count in counts.values()]
        assert table[column].sum() > 0
    assert table["games"].equals(
        table.select("success", "caught", "forbidden", "timeout").sum_horizontal()
    )


def start_game(scenario="attack-e8"):
    game = AttackAvoidance(load_plan(scenario, {"seeds": "0-1", "boards": 2}))
    game.observe(EVADERS, 0)
    return game


def make_act_message(*rows):
    return Message.of("act", "learner-0", WORLD, np.array(list(rows), ACT))


@pytest.mark.parametrize(
    "last_rows", [[(1, 1, 5)], [(1, 1, 128)], [], [(1, 0, 0)], [(1, 1, 0), (1, 1, 0)]], ids=str
)
def test_illegal_missing_or_repeated_action_raises_seat_fault(last_rows):
    with pytest.raises(SeatFault, match="lane 1"):
        start_game().take(
            "learner-0", make_act_message((0, 0, 0), (0, 1, 0), (1, 0, 0), *last_rows)
        )


def test_an_attacker_has_only_nine_actions():
    game = start_game()
    game.take("learner-0", None)
    game.move(EVADERS)
    game.observe(PURSUERS, 0)
    with pytest.raises(SeatFault, match="lane 0"):
        game.take("attacker-2", make_act_message((0, 0, 8), (0, 1, 9), (1, 0, 0), (1, 1, 0)))


def test_default_action_does_not_move():
    game = start_game()
    before = game.describe_board(1)
    for side in (EVADERS, PURSUERS):
        for seat in game.observe(side, 0)[1] if side else ["learner-0"]:
            game.take(seat, None)
        game.move(side)
    assert game.describe_board(1) == before
