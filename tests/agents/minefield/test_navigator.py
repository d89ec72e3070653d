"""One navigator, driven by constructed messages."""

import numpy as np
import pytest

from agents.actor import ActorConfig
from agents.student.actor import Student
from broker.message import ACT, WORLD, Message
from world.minefield import rows
from world.scenarios.loading import load_plan

GREEDY = {"exploration": {"start": 0.0, "floor": 0.0}}
SENSES = [60, 60, 120, 60, 60] + [0] * 10 + [0]
OTHER_SENSES = [240, 240, 20, 20, 20] + [0] * 10 + [4]


def create_navigator(scenario, overrides=None, seat="navigator-1"):
    plan = load_plan(scenario, GREEDY | (overrides or {}))
    actor = Student(ActorConfig.from_welcome(plan.build_welcome(seat)))
    actor.handle("start", -1, [])
    return actor


def make_message(kind, sender, *records, dtype=None, lanes=1):
    dtype = dtype or rows.BETWEEN_AGENTS[kind]
    table = np.zeros(lanes * len(records), dtype)
    for index, row in enumerate(table):
        row["lane"] = index // len(records)
        for name, value in records[index % len(records)].items():
            row[name] = value
    return Message.of(kind, sender, "navigator-1", table)


def make_observation(*records, lanes=1):
    defaults = {"event": rows.FIRST, "x": 5, "y": 5, "legal": 31, "senses": SENSES}
    return make_message(
        "observe",
        WORLD,
        *(defaults | record for record in records or [{}]),
        dtype=rows.OBSERVE,
        lanes=lanes,
    )


def make_nearby(*poses):
    names = ("role", "index", "x", "y", "heading")
    return make_message(
        "nearby", WORLD, *(dict(zip(names, pose, strict=True)) for pose in poses), dtype=rows.POSE
    )


def make_fitness(partner, value, lanes=1):
    return make_message("fitness", f"navigator-{partner}", {"fitness": value}, lanes=lanes)


def get_sent_rows(messages, kind):
    dtype = rows.BETWEEN_AGENTS.get(kind, ACT)
    return {message.receiver: message.rows(dtype) for message in messages if message.kind == kind}


def get_action(messages):
    return int(get_sent_rows(messages, "act")[WORLD]["action"][0])


def get_value(actor, action, senses=SENSES):
    tuples = make_message("tuples", "", {"senses": senses}).rows(rows.TUPLE)
    return actor.components.learner.values(actor.components.perception.states(tuples))[0, action]


def make_tuple(action, value=0.9):
    return make_message(
        "tuples", "navigator-0", {"senses": SENSES, "action": action, "value": value}
    )


@pytest.mark.parametrize(
    ("event", "reward", "expected"),
    [
        (rows.TARGET, 1, 0.5 + 0.5 * (1 + 0.1 * 1 - 0.5) * 0.5),
        (rows.MINE, 0, 0.5 + 0.5 * (0 - 0.5) * 0.5),
        (rows.MOVING, 0, 0.5 + 0.5 * (0.1 * 0.5 - 0.5) * 0.5),
        (rows.TIMEOUT, 0, 0.5 + 0.5 * (0.1 * 0.5 - 0.5) * 0.5),
    ],
)
def test_every_step_is_learned_by_the_bounded_rule(event, reward, expected):
    actor = create_navigator("conv")
    played = get_action(actor.handle("observe", 0, [make_observation()]))
    step = {"event": event, "reward": reward, "action": played, "senses": OTHER_SENSES}
    actor.handle("observe", 1, [make_observation(step)])
    assert get_value(actor, played) == pytest.approx(expected)


def test_target_uses_only_legal_next_actions():
    actor = create_navigator("conv")
    actor.handle("observe", 0, [make_tuple(0), make_observation({"legal": 0b00100})])
    actor.handle(
        "observe", 1, [make_observation({"event": rows.MOVING, "action": 2, "legal": 0b11110})]
    )
    assert get_value(actor, 2) == pytest.approx(0.5 + 0.5 * (0.1 * 0.5 - 0.5) * 0.5)


def test_step_skipped_by_a_paced_clock_is_not_learned():
    actor = create_navigator("conv")
    actor.handle("observe", 0, [make_observation()])
    actor.handle("observe", 5, [make_observation({"event": rows.MINE})])
    assert actor.report()["categories"] == [0]


@pytest.mark.parametrize(
    ("first", "third", "teachers"),
    [(0, 0, []), (0.2, 0.3, ["navigator-2"]), (0.3, 0.3, ["navigator-0"])],
)
def test_teacher_is_the_fittest_partner_and_ties_go_to_the_lowest_index(first, third, teachers):
    messages = create_navigator("etl").handle(
        "observe", 0, [make_fitness(0, first), make_fitness(2, third), make_observation()]
    )
    assert list(get_sent_rows(messages, "ask")) == teachers
    assert bool(get_sent_rows(messages, "act")) != bool(teachers)


def test_fitness_is_sent_at_episode_end_and_used_from_the_next_tick():
    actor = create_navigator("etl")
    actor.handle("observe", 0, [make_fitness(0, 0.005), make_observation()])
    actor.handle("decide", 0, [])
    messages = actor.handle(
        "observe", 1, [make_observation({"event": rows.TARGET}, {"episode": 1})]
    )
    fitness_by_seat = {
        seat: sent_rows["fitness"].tolist()
        for seat, sent_rows in get_sent_rows(messages, "fitness").items()
    }
    assert fitness_by_seat == {"navigator-0": [0.01], "navigator-2": [0.01]}
    assert list(get_sent_rows(messages, "ask")) == ["navigator-0"]
    assert not get_sent_rows(
        actor.handle("observe", 2, [make_observation({"event": rows.MOVING})]), "ask"
    )


def test_student_plays_the_advice_or_else_its_greedy_action():
    for advice, expected in (([make_message("advice", "navigator-0", {"action": 4})], 4), ([], 1)):
        actor = create_navigator("etl")
        actor.handle("observe", 0, [make_tuple(1), make_fitness(0, 0.5), make_observation()])
        assert get_action(actor.handle("decide", 0, advice)) == expected


@pytest.mark.parametrize(("fades", "fraction"), [(True, 0), (False, 0.1 * 4 / 5)])
def test_variation_decays_with_epsilon_unless_constant(fades, fraction):
    actor = create_navigator("etl", {"seeds": "0-999", "transfer.variation_fades": fades})
    actor.handle("observe", 0, [make_fitness(0, 0.5, 1000), make_observation(lanes=1000)])
    messages = actor.handle(
        "decide", 0, [make_message("advice", "navigator-0", {"action": 4}, lanes=1000)]
    )
    assert (get_sent_rows(messages, "act")[WORLD]["action"] != 4).mean() == pytest.approx(
        fraction, rel=0.3
    )


def test_teacher_advises_its_best_legal_action_and_keeps_its_state():
    actor = create_navigator("etl")
    actor.handle("observe", 0, [make_tuple(3), make_tuple(1, 0.75)])
    before = actor.snapshot()
    question = make_message("ask", "navigator-2", {"legal": 0b10111, "senses": SENSES})
    advice = get_sent_rows(actor.handle("answer", 0, [question]), "advice")["navigator-2"]
    assert advice[["action", "value"]].tolist() == [(1, 0.75)]
    assert actor.snapshot() == before


# The navigator is at (5, 5) facing north. This predator can reach (4, 4), (5, 4) and (6, 4).
AHEAD = (rows.PREDATOR, 0, 5, 3, 4)


def test_cautious_model_avoids_every_cell_that_a_predator_can_reach():
    messages = [
        make_tuple(2),
        make_tuple(1, 0.8),
        make_tuple(3, 0.8),
        make_tuple(4, 0.6),
        make_observation(),
        make_nearby(AHEAD),
    ]
    assert get_action(create_navigator("cautious").handle("observe", 0, messages)) == 4


def test_no_move_is_discarded_if_all_would_be():
    messages = [make_tuple(3), make_observation({"legal": 0b01110}), make_nearby(AHEAD)]
    assert get_action(create_navigator("cautious").handle("observe", 0, messages)) == 3


def test_student_sends_poses_and_the_teachers_predictions_replace_its_own():
    actor = create_navigator("cautious", {"transfer.method": "etl"})
    poses = make_nearby((rows.NAVIGATOR, 0, 5, 10, 0), (rows.NAVIGATOR, 2, 7, 1, 0), AHEAD)
    messages = actor.handle("observe", 0, [make_fitness(0, 0.5), make_observation(), poses])
    sent_poses = get_sent_rows(messages, "opponent")["navigator-0"][["role", "index"]].tolist()
    assert sent_poses == [(rows.SELF, 1), (rows.NAVIGATOR, 2), (rows.PREDATOR, 0)]
    prediction = make_message("prediction", "navigator-0", {"answers": [0] * 5})
    advice = make_message("advice", "navigator-0", {"action": 2})
    assert get_action(actor.handle("decide", 0, [advice, prediction])) == 2


def test_advice_exchange_asks_only_below_its_threshold_and_adopts_the_value():
    actor = create_navigator("classic-ae", {"transfer.ae_advice": "adopt"})
    actor.components.bindings[0].method.fitness[:] = 0.46
    assert not get_sent_rows(
        actor.handle("observe", 0, [make_fitness(0, 0.5), make_observation()]), "ask"
    )
    assert get_sent_rows(
        actor.handle(
            "observe", 2, [make_fitness(0, 0.52), make_observation({"event": rows.MOVING})]
        ),
        "ask",
    )
    actor.handle("decide", 2, [make_message("advice", "navigator-0", {"action": 3, "value": 0.75})])
    assert get_value(actor, 3) == 0.75


def test_advice_exchange_plays_the_advice_without_variation_or_adoption():
    actor = create_navigator(
        "classic-ae", {"transfer.variation": 1.0, "transfer.variation_fades": False}
    )
    actor.handle("observe", 0, [make_tuple(1), make_fitness(0, 0.5), make_observation()])
    advice = make_message("advice", "navigator-0", {"action": 3, "value": 0.1})
    assert get_action(actor.handle("decide", 0, [advice])) == 3
    assert get_value(actor, 3) == 0.5


def test_parallel_transfer_broadcasts_the_largest_change_at_episode_end():
    actor = create_navigator("classic-ptl", {"transfer.ptl_tuples": 1})
    actor.handle("observe", 0, [make_observation()])
    step = {"event": rows.MOVING, "action": 0, "senses": OTHER_SENSES}
    assert not get_sent_rows(actor.handle("observe", 1, [make_observation(step)]), "tuples")
    messages = actor.handle(
        "observe", 2, [make_observation({"event": rows.TARGET, "reward": 1, "action": 3}, {})]
    )
    assert len(get_sent_rows(messages, "tuples")) == 5
    (row,) = get_sent_rows(messages, "tuples")["navigator-5"]
    assert (row["senses"].tolist(), row["action"]) == (OTHER_SENSES, 3)
    assert row["value"] == pytest.approx(0.65)


@pytest.mark.parametrize(("partner", "yields"), [(0, True), (2, False)])
def test_navigator_announces_its_cell_and_yields_to_lower_indices(partner, yields):
    actor, seat = create_navigator("classic-etl-x"), f"navigator-{partner}"
    actor.handle(
        "observe",
        0,
        [make_tuple(2), make_observation(), make_nearby((rows.NAVIGATOR, partner, 5, 3, 4))],
    )
    assert get_sent_rows(actor.handle("talk", 0, []), "intent")[seat][["x", "y"]].tolist() == [
        (5, 4)
    ]
    messages = actor.handle("decide", 0, [make_message("intent", seat, {"x": 5, "y": 4})])
    assert (get_action(messages) != 2) == yields


def test_new_stage_sends_the_mentor_the_network_and_asks_only_in_similar_states():
    actor = create_navigator("minefield-curriculum", {"curriculum.phi": 1.0})
    actor.handle("observe", 0, [make_tuple(2)])
    observation = {"stage": 2, "senses": [*SENSES[:10], 48, 0, 120, 0, 60, 0]}
    messages = actor.handle("observe", 1, [make_observation(observation), make_nearby(AHEAD)])
    assert len(get_sent_rows(messages, "model")["mentor-0"]) == 1
    assert actor.report()["categories"] == [0]
    assert get_sent_rows(messages, "ask")["mentor-0"]["senses"][0, 10:15].tolist() == [
        0,
        0,
        120,
        0,
        0,
    ]
    two_predators = make_nearby(AHEAD, (rows.PREDATOR, 1, 8, 8, 0))
    assert not get_sent_rows(
        actor.handle("observe", 3, [make_observation(observation), two_predators]), "ask"
    )


@pytest.mark.parametrize(("reading", "played"), [("replace", 2), ("add", 4)])
def test_teachers_predictions_replace_or_add_to_the_students(reading, played):
    actor = create_navigator(
        "cautious", {"transfer.method": "etl", "prediction.from_teacher": reading}
    )
    actor.handle(
        "observe",
        0,
        [make_tuple(4, 0.6), make_fitness(0, 0.5), make_observation(), make_nearby(AHEAD)],
    )
    prediction = make_message("prediction", "navigator-0", {"answers": [0] * 5})
    advice = make_message("advice", "navigator-0", {"action": 2})
    assert get_action(actor.handle("decide", 0, [advice, prediction])) == played


@pytest.mark.parametrize(("value", "played"), [(0.55, 3), (0.9, 1)])
def test_advice_bonus_raises_the_value_without_forcing_the_action(value, played):
    actor = create_navigator("classic-ae", {"transfer.ae_advice": "bonus"})
    actor.handle("observe", 0, [make_tuple(1, value), make_fitness(0, 0.5), make_observation()])
    advice = make_message("advice", "navigator-0", {"action": 3, "value": 0.1})
    assert get_action(actor.handle("decide", 0, [advice])) == played
    assert get_value(actor, 3) == pytest.approx(0.5 + 0.1)


@pytest.mark.parametrize("teaches", [True, False])
def test_finished_navigator_answers_only_with_finished_teach(teaches):
    actor = create_navigator("etl", {"transfer.finished_teach": teaches})
    question = make_message("ask", "navigator-2", {"legal": 31, "senses": SENSES})
    actor.handle("observe", 0, [make_observation()])
    assert get_sent_rows(actor.handle("answer", 0, [question]), "advice")
    actor.handle("observe", 1, [make_observation({"event": rows.TARGET})])
    assert bool(get_sent_rows(actor.handle("answer", 1, [question]), "advice")) == teaches
