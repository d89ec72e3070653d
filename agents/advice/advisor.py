"""The advising loop of one seat, built-in or custom: questions, answers and the advice budget.

It calls the transfer methods' hooks, and is independent of their message kinds. The rows that a
method receives for a lane, and their order, never depend on another lane.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from agents.actor import ActorConfig
from agents.advice.binding import STUDENT_HOOKS, MethodBinding
from agents.advice.counter import AdviceCounter
from agents.advice.kernels import (
    mask_answered_lanes,
    prepare_answers,
    prepare_questions,
    record_advice,
    write_advice,
)
from agents.advice.kinds import ADVICE, SPENT
from agents.core.outbox import Outbox
from agents.perception import Perception
from agents.steps import is_legal
from agents.transfer.base import ANSWER, Delivery
from broker.message import NEVER, Message, allocate_rows, create_empty_rows
from world.protocol.stale_advice import decode_stale_advice, is_stale_advice


class Advisor:
    state_keys = ("outbox", "counter")

    def __init__(
        self,
        config: ActorConfig,
        perception: Perception,
        outbox: Outbox,
        inbox: dict[tuple[int, str], np.ndarray],
        bindings: Sequence[MethodBinding],
    ) -> None:
        """`inbox` is shared with the methods, and holds this round's rows by (peer, kind)."""
        self._perception, self.outbox, self._inbox = perception, outbox, inbox
        self._lanes, self._board_count = perception.lanes, config.boards
        self._peer_indices = {seat: index for index, seat in enumerate(bindings[0].method.peers)}
        self.counter = AdviceCounter(self._lanes, config.measures)
        self._bindings = {
            hook: [binding for binding in bindings if hook in binding.hooks]
            for hook in (*STUDENT_HOOKS, "answer")
        }
        self._bindings_by_kind: defaultdict[str, list[MethodBinding]] = defaultdict(list)
        for binding in self._bindings["hear"]:
            for kind in binding.method.kinds:
                self._bindings_by_kind[kind.name].append(binding)
        methods = [binding.method for binding in bindings if binding.hooks - {"answer", "hear"}]
        self.decides_late = any(method.decides_late for method in methods)
        self._reuses_advice = any(method.reuses_advice for method in methods)
        self._starts_late = bool(self._lanes["first_episode"].any())
        self._no_steps = np.zeros(0, perception.step_type)
        self._no_answers = np.zeros((0, len(self._peer_indices)), ANSWER)
        # For each method that has asked in this tick: its binding, and ANSWER [step, peer].
        self.open_questions: list[tuple[MethodBinding, np.ndarray]] = []

    def receive(self, messages: Sequence[Message]) -> list[Message]:
        """Fill the inbox, dispatch the methods' kinds to `hear`, and return the other messages."""
        outbox, unhandled, has_admitted = self.outbox, [], False
        deliveries: defaultdict[MethodBinding, list[Delivery]] = defaultdict(list)
        self._inbox.clear()
        for message in messages:
            peer, kind = self._peer_indices.get(message.sender), outbox.kinds.get(message.kind)
            if peer is None or kind is None:
                if self._bindings["take_stale"] and is_stale_advice(message):
                    self._take_stale(message)
                else:
                    unhandled.append(message)
                continue
            if kind.name in self._bindings_by_kind:
                if kind.teaches:
                    message, has_admitted = outbox.admit(message), True
                for binding in self._bindings_by_kind[kind.name]:
                    deliveries[binding].append((peer, message))
            elif kind.name == SPENT.name:
                outbox.spent_peers[message.get_row_lanes(), peer] = True
            else:
                unhandled.append(message)
            self._inbox[peer, kind.name] = message.rows(kind.row)
        for binding in self._bindings["hear"] if deliveries else ():
            if binding in deliveries:
                binding.method.hear_all(deliveries[binding], binding.select)
        if has_admitted:
            self.counter.count(self._no_steps, self._no_answers)
        return unhandled

    def _take_stale(self, message: Message) -> None:
        question, actions, ages = decode_stale_advice(self.outbox.admit(message))
        if not len(actions) or (states := self._perception.decode_questions(question)) is None:
            return
        self.counter.count(self._no_steps, self._no_answers)
        states["advice"], is_valid = actions, is_legal(actions, states)
        states, ages = states[is_valid], ages[is_valid]
        for binding in self._bindings["take_stale"]:
            if len(selected := binding.select(states)):
                binding.method.take_stale(selected, ages[binding.find_indices(states)])

    def share(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        for binding in self._bindings["share"]:
            if self._starts_late and not binding.method.prepares:
                has_started = self._lanes["episode"] >= self._lanes["first_episode"]
                if not has_started[binding.lanes].all():
                    binding = MethodBinding(binding.method, has_started & binding.lanes, ())
            selected = binding.select(transitions), binding.select(steps)
            if len(selected[0]) or len(selected[1]):
                binding.method.share(*selected)

    def ask(self, all_steps: np.ndarray) -> None:
        self.open_questions = []
        for binding in self._bindings["ask"]:
            if len(steps := binding.select(all_steps)):
                asked = binding.method.select_teachers(steps)
                binding.write_back(all_steps, steps)
                if asked is not None and np.count_nonzero(asked):
                    self._send_questions(binding, all_steps, steps, asked)

    def _send_questions(
        self, binding: MethodBinding, all_steps: np.ndarray, steps: np.ndarray, asked: np.ndarray
    ) -> None:
        for earlier, answers in self.open_questions:  # only one method asks about a step
            is_asked = np.zeros(len(all_steps), bool)
            is_asked[earlier.find_indices(all_steps)] = answers["asked"].any(axis=1)
            asked[is_asked[binding.find_indices(all_steps)]] = False
        method, answers = binding.method, allocate_rows(asked.size, ANSWER).reshape(asked.shape)
        rules = self._lanes, method.me, method.obeys_first_episode, self.outbox.spent_peers
        if prepare_answers(steps, *rules, asked, answers):
            self.open_questions.append((binding, answers))
            method.send_questions(steps, asked)

    def answer_all(self, tick: int, messages: Sequence[Message]) -> list[Message]:
        """Return the replies to the questions among `messages`: one of each kind for a student."""
        replies = []
        for _, from_student in groupby(messages, attrgetter("sender")):
            for message in from_student:
                self._answer(tick, message)
            replies += self.outbox.drain()
        return replies + self.outbox.drain()

    def _answer(self, tick: int, message: Message) -> None:
        student = self._peer_indices.get(message.sender)
        if student is None or (questions := self._perception.decode_questions(message)) is None:
            return
        prepare_questions(questions, self._lanes, tick, self._board_count)
        for binding in self._bindings["answer"]:
            if len(selected := binding.select(questions)):
                selected = binding.method.prepare_questions(student, selected)
            if len(selected):
                rows = allocate_rows(len(selected), ADVICE.row)
                count = write_advice(selected, binding.method.answer(student, selected), rows)
                rows = _convert_advice(rows[:count], self.outbox.kinds[ADVICE.name].row)
                self.outbox.send(ADVICE.name, rows, student)
        if self.outbox.has_budget:  # send SPENT, so that the student stops asking this teacher
            lanes = self._lanes.take(questions["lane"])
            declined = questions.compress(lanes["given"] >= lanes["budget"])
            self.outbox.send(SPENT.name, declined[["lane", "board"]].astype(SPENT.row), student)

    def take(self, all_steps: np.ndarray) -> bool:
        """Pass this round's advice to the methods that asked. Return whether there was any."""
        advice = [(peer, rows) for (peer, kind), rows in self._inbox.items() if kind == ADVICE.name]
        for binding, answers in self.open_questions if advice else ():
            steps = binding.select(all_steps)
            for teacher, rows in advice:
                record_advice(
                    steps, answers, teacher, _convert_advice(rows, ADVICE.row), self._lanes
                )
            is_answered = np.empty(len(steps), bool)
            if (count := mask_answered_lanes(steps, answers, is_answered)) == len(steps):
                binding.method.take(steps, answers)
            elif count:
                indices = is_answered.nonzero()[0]
                answered_steps, selected_answers = steps.take(indices), answers.take(indices, 0)
                binding.method.take(answered_steps, selected_answers)
                steps.put(indices, answered_steps)
                answers["action"][indices] = selected_answers["action"]
            binding.write_back(all_steps, steps)
        return bool(advice)

    def call_hook(self, hook: str, all_steps: np.ndarray) -> None:
        """Call `hook(steps)` on each method that implements it, with the steps of its lanes."""
        for binding in self._bindings[hook]:
            if len(steps := binding.select(all_steps)):
                getattr(binding.method, hook)(steps)
                binding.write_back(all_steps, steps)

    def finish_steps(self, steps: np.ndarray) -> None:
        """Call the `decide` hooks, count the advice, and call the `played` hooks."""
        if self.decides_late:
            self.call_hook("decide", steps)
        for binding, answers in self.open_questions:
            self.counter.count(binding.select(steps), answers)
        if self._reuses_advice:
            self.counter.count(steps, np.zeros((len(steps), 0), ANSWER), counts_reuse=True)
        if self._bindings["played"]:
            self.call_hook("played", steps)
        self.open_questions = []

    def warm_up_kernels(self) -> None:
        """Call the advisor's kernels and the methods' hooks with no rows, to load the kernels."""
        steps, answers, advice = self._no_steps, self._no_answers, create_empty_rows(ADVICE.row)
        asked, lanes = np.zeros(answers.shape, bool), self._lanes
        self.counter.count(steps, answers)
        prepare_answers(steps, lanes, 0, True, self.outbox.spent_peers, asked, answers)
        self.outbox.admit(empty := Message(self._perception.question_kind, "", "", 1, b""))
        self._perception.decode_questions(empty)
        prepare_questions(steps, lanes, NEVER, 1)
        write_advice(steps, np.zeros(0, np.int64), advice.copy())
        record_advice(steps, answers, 0, advice, lanes)
        mask_answered_lanes(steps, answers, np.zeros(0, bool))
        for binding in self._bindings["answer"]:
            binding.method.answer(0, binding.method.prepare_questions(0, steps))
        for method in (binding.method for binding in self._bindings["ask"]):
            method.select_teachers(steps)
            method.send_questions(steps, asked)
            method.take(steps, answers)
        for binding in self._bindings["hear"]:
            for kind in binding.method.kinds if "share" in binding.hooks else ():
                binding.method.hear(0, kind.name, create_empty_rows(kind.row))
        for binding in self._bindings["talk"]:
            binding.method.talk(steps)
            binding.method.decide(steps)


def _convert_advice(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return rows of advice as `dtype`, for a game whose own layout has no `value`."""
    if rows.dtype is dtype:
        return rows
    converted = allocate_rows(len(rows), dtype)
    for name in ("lane", "board", "action"):
        converted[name] = rows[name]
    return np.frombuffer(converted.tobytes(), dtype)  # read-only, as any message's rows are
