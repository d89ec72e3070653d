"""Each advising rule against worked examples of its formula, on one navigator with a table."""

import numpy as np
import pytest

from agents.actor import ActorConfig
from agents.student.actor import Student
from agents.transfer.base import ANSWER
from broker.message import ACT, WORLD, Message
from world.minefield import rows
from world.scenarios.loading import load_plan

LANES = 1000
SENSES, OTHER_SENSES = ([60] * 15 + [bearing] for bearing in (0, 4))
TEACHER = {"minds.load": "somewhere", "minds.use": "teacher"}


class SeatDriver:
    """One seat with `lanes` lanes, which all get the same messages."""

    def __init__(self, method, seat="navigator-1", lanes=1, mind=None, settings=(), **transfer):
        settings = dict(settings)
        settings |= {"learner.kind": "table", "exploration": {"start": 0.0, "floor": 0.0}}
        settings |= {"transfer": {"method": method} | transfer, "seeds": f"0-{lanes - 1}"}
        needs_teacher = method in ("early", "importance", "correcting", "uncertain")
        plan = load_plan("conv", settings | (TEACHER if needs_teacher else {}))
        welcome = plan.build_welcome(seat) | {"minds": [mind] * lanes}
        self.actor = Student(ActorConfig.from_welcome(welcome))
        self.components, self.lanes, self.tick = self.actor.components, lanes, -1

    def make_message(self, kind, sender, dtype=None, **fields):
        table = np.zeros(self.lanes, dtype or self.components.outbox.kinds[kind].row)
        table["lane"] = range(self.lanes)
        for name, value in fields.items():
            table[name] = value
        return Message.of(kind, sender, "", table)

    def make_states(self, senses=SENSES):
        return self.components.perception.states(
            self.make_message("tuples", "", senses=senses).rows(rows.TUPLE)
        )

    def set_values(self, values=(), visits=None):
        for action, value in enumerate(values):
            actions, values = np.full(self.lanes, action), np.full(self.lanes, float(value))
            self.components.learner.adopt(self.make_states(), actions, values)
        if visits:
            entries = self.components.learner.visit_counts.enter(self.make_states())
            self.components.learner.visit_counts.records["visits"][entries] = visits
        return self

    def get_values(self, senses=SENSES):
        return self.components.learner.values(self.make_states(senses))[0].tolist()

    def handle(self, cue, *messages):
        messages = self.actor.handle(cue, self.tick, messages)
        row = {name: kind.row for name, kind in self.components.outbox.kinds.items()} | {"act": ACT}
        return {
            (message.kind, message.receiver): message.rows(row[message.kind])
            for message in messages
        }

    def observe(self, *messages, **fields):
        self.tick += 1
        defaults = {
            "event": rows.MOVING if self.tick else rows.FIRST,
            "legal": 31,
            "senses": SENSES,
        }
        return self.handle(
            "observe",
            *messages,
            self.make_message("observe", WORLD, rows.OBSERVE, **defaults | fields),
        )

    def receive_question(self, *extra_messages, legal=31):
        question = self.make_message("ask", "navigator-0", legal=legal, senses=SENSES)
        return self.handle("answer", question, *extra_messages).get(("advice", "navigator-0"), [])

    def receive_advice(self, **advice):
        messages = [
            self.make_message("advice", seat.replace("_", "-"), action=action, value=value)
            for seat, (action, value) in advice.items()
        ]
        return self.handle("decide", *messages)["act", WORLD]["action"]


def test_early_asks_at_every_step_until_the_budget_is_spent():
    student = SeatDriver("early", budget=2)
    for _ in range(2):
        assert list(student.observe()) == [("ask", "mentor-0")]
        assert student.receive_advice(mentor_0=(3, 0)).tolist() == [3]
    assert list(student.observe()) == [("act", WORLD)]


@pytest.mark.parametrize(
    ("threshold", "legal", "advises"), [(0.5, 31, 1), (0.75, 31, 0), (0.5, 30, 0)]
)
def test_importance_is_the_range_of_the_legal_values(threshold, legal, advises):
    teacher = SeatDriver("importance", "mentor-0", threshold=threshold).set_values(
        [-0.25, 0, 0.5, 0, 0]
    )
    assert [row["action"] for row in teacher.receive_question(legal=legal)] == [2] * advises


@pytest.mark.parametrize(("intended", "advises"), [(2, 0), (1, 1)])
def test_correcting_teacher_advises_only_against_the_announced_action(intended, advises):
    assert (
        SeatDriver("correcting").set_values([0, 1]).observe()["intended", "mentor-0"]["action"] == 1
    )
    teacher = SeatDriver("correcting", "mentor-0").set_values([0, 0, 1])
    assert (
        len(
            teacher.receive_question(
                teacher.make_message("intended", "navigator-0", action=intended)
            )
        )
        == advises
    )


@pytest.mark.parametrize(("gap", "asks"), [(0.05, True), (0.1, False)])
def test_uncertain_student_asks_only_below_its_threshold(gap, asks):
    assert (("ask", "mentor-0") in SeatDriver("uncertain").set_values([gap]).observe()) == asks


@pytest.mark.parametrize(
    ("method", "visits", "probability"),
    [("adhoc-visit", 0, 1), ("adhoc-td", 4, 1 / 2.25), ("psaf", 9, 1 / 4.913)],
)
def test_ad_hoc_asking_probability_falls_with_visits(method, visits, probability):
    messages = SeatDriver(method, lanes=LANES).set_values(visits=[visits, 0, 0, 0, 0]).observe()
    assert messages["ask", "navigator-0"].tobytes() == messages["ask", "navigator-2"].tobytes()
    assert len(messages["ask", "navigator-0"]) / LANES == pytest.approx(probability, abs=0.04)


@pytest.mark.parametrize(
    ("method", "visits", "probability"),
    [
        ("adhoc-visit", 0, 0),
        ("adhoc-visit", 8, 1 - 1 / 2.744),
        ("adhoc-td", 0, 0),
        ("adhoc-td", 16, 0.84),
    ],
)
def test_ad_hoc_answering_probability_rises_with_confidence(method, visits, probability):
    teacher = SeatDriver(method, lanes=LANES).set_values([0.5], [0, visits, 0, 0, 0])
    assert len(teacher.receive_question()) / LANES == pytest.approx(
        probability, abs=0.04 * bool(probability)
    )


def test_state_is_advised_once_per_episode_and_two_answers_cost_one_piece():
    student = SeatDriver("adhoc-visit", lanes=LANES, asking=1e-9)
    student.observe()
    played = student.receive_advice(navigator_0=(3, 0), navigator_2=(4, 0))
    assert (set(played), played.mean()) == ({3, 4}, pytest.approx(3.5, abs=0.05))
    assert list(student.observe()) == [("act", WORLD)]
    assert ("ask", "navigator-0") in student.observe(event=rows.FIRST, episode=1)
    student.receive_advice()  # an unanswered question is not charged
    assert set(student.components.lanes["taken"]) == {1}


def test_majority_action_is_played():
    student = SeatDriver("adhoc-visit", "navigator-0")
    steps = student.make_states()
    answers = np.array([[(True, 2, 0), (True, 4, 0), (True, -1, 0), (True, 4, 0)]], ANSWER)
    student.components.bindings[0].method.take(steps, answers)
    assert steps["advice"] == 4


@pytest.mark.parametrize(("tries", "shares"), [(2, True), (3, False)])
def test_psaf_shares_its_best_value_if_more_confident_than_the_student(tries, shares):
    teacher = SeatDriver("psaf").set_values([0, 3], [9, 4, 0, 0, 0])  # 4 x 3 / (3 + 1) = 3
    advice = teacher.receive_question(
        teacher.make_message("tries", "navigator-0", tries=[0, tries, 0, 0, 0])
    )
    assert [tuple(row)[2:] for row in advice] == [(1, 3.0)] * shares


def test_psaf_student_adopts_the_value_and_plays_greedily():
    student = SeatDriver("psaf").set_values([0, 0, 5])
    student.observe()
    assert student.receive_advice(navigator_0=(1, 3.0)).tolist() == [2]
    assert student.get_values() == [0, 3, 5, 0, 0]


@pytest.mark.parametrize(("event", "pieces"), [(rows.TARGET, 2), (rows.MINE, 0)])
def test_steps_of_a_successful_episode_are_sent_and_learned_in_order(event, pieces):
    sender = SeatDriver("episodes")
    sender.observe()
    assert list(sender.observe(senses=OTHER_SENSES, action=1)) == [("act", WORLD)]
    messages = sender.observe(event=event, action=3, reward=1)
    assert [len(messages.get(("experience", f"navigator-{index}"), ())) for index in (0, 2)] == [
        pieces
    ] * 2
    if pieces:
        receiver = SeatDriver("episodes", "navigator-0")
        for _ in range(2):
            receiver.handle(
                "observe",
                Message.of("experience", "navigator-1", "", messages["experience", "navigator-0"]),
            )
        assert (receiver.get_values(OTHER_SENSES)[3], receiver.get_values()[1]) == (
            0.75,
            0.5 * 0.99 * 0.5,
        )


def test_advice_is_reused_with_decaying_probability_and_no_message():
    student = SeatDriver("early", lanes=LANES, reuse=True)
    student.observe()
    student.receive_advice(mentor_0=(3, 0))
    assert set(student.observe()["act", WORLD]["action"]) == {3}
    assert len(student.observe()["ask", "mentor-0"]) / LANES == pytest.approx(0.35, abs=0.04)


def test_good_news_is_resent_only_if_better_by_the_margin():
    student, sent_values = SeatDriver("lessons"), []
    for reward in (0, 1, 1.05, 2):
        student.observe(event=rows.FIRST)
        messages = student.observe(event=rows.TARGET, action=2, reward=reward)
        sent_values += [row["value"] for row in messages.get(("lesson", "navigator-0"), ())]
    assert sent_values == [1, 2]


@pytest.mark.parametrize(("initial_value", "expected"), [(0.25, 1), (3, 3)])
def test_table_keeps_the_larger_of_its_value_and_a_lesson(initial_value, expected):
    student = SeatDriver("lessons")
    student.observe(senses=OTHER_SENSES)
    student.observe(senses=OTHER_SENSES)
    student.set_values([initial_value]).handle(
        "observe", student.make_message("lesson", "navigator-0", senses=SENSES, value=1)
    )
    assert student.get_values()[0] == expected


def list_lessons(messages):
    return [row["value"] for row in messages.get(("lesson", "navigator-0"), ())]


def test_lessons_that_start_late_measure_news_from_the_untried_value():
    student = SeatDriver("lessons", first_episode=5)
    for episode, expected in ((0, []), (5, [1])):
        student.observe(event=rows.FIRST, episode=episode)
        student.set_values([0, 0, 2] if episode else [])
        messages = student.observe(event=rows.TARGET, action=2, reward=1, episode=episode)
        assert list_lessons(messages) == expected


def test_lessons_from_a_loaded_mind_measure_news_from_the_untried_value():
    mind = SeatDriver("none").set_values([0, 0, 2]).components.learner.mind(0)
    student = SeatDriver("lessons", mind=mind)
    student.observe(event=rows.FIRST)
    student.set_values([0, 0, 0.5])
    assert list_lessons(student.observe(event=rows.TARGET, action=2, reward=1)) == [1]


def test_lesson_is_resent_in_a_new_stage():
    student, sent_values = SeatDriver("lessons", settings={"curriculum.stages": [{"mines": 0}]}), []
    for stage in (0, 0, 1):
        student.observe(event=rows.FIRST, stage=stage)
        sent_values += list_lessons(
            student.observe(event=rows.TARGET, action=2, reward=1, stage=stage)
        )
    assert sent_values == [1, 1]
