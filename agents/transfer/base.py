"""The base classes of transfer methods: hooks to request, give, apply and share advice."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.core.action_selection import ADVISE, METHOD_PURPOSES, draw_uniform, find_best_value
from agents.core.component import Component, has_method
from agents.core.errors import AgentFault
from agents.core.outbox import Outbox
from agents.learners.base import StudentLearner, check_examples
from agents.perception import Perception
from agents.steps import NONE, find_step_indices
from broker.jit.decorators import kernel
from broker.message import Message, allocate_rows
from broker.protocol.kinds import Kind
from world.transfer import TransferSettings

# One peer's answer for one step. `action` is NONE if the peer declined, or no answer arrived.
ANSWER = np.dtype([("asked", "?"), ("action", "i4"), ("value", "f8")], align=True)
type Delivery = tuple[int, Message]  # (the sender's peer index, the message)


class Transfer(Component):
    """A transfer method. Each seat has one instance, which receives only the rows of its lanes.

    By default, `ask` selects no teacher, `answer` returns the greedy action, and `take` follows the
    majority of the answers.
    """

    peers: Sequence[str]
    """All students and then the mentor, if there is one. A peer's number is its index here."""
    me: int
    """This seat's index in `peers`."""
    partners: np.ndarray
    """A mask [lane, peer] of the other students."""
    teachers: np.ndarray
    """A mask [lane, peer]: the trained teacher if the lane has one, and otherwise `partners`."""
    learner: StudentLearner
    params: dict[str, Any]
    settings: Sequence[TransferSettings]
    """By lane."""
    seeds: list[int]
    """By lane."""
    rngs: list[np.random.Generator]
    """By lane, seeded by the seed and the seat."""
    lanes: np.ndarray
    """A record per lane: its `stage`, its `episode`, and the count of advice pieces `taken`."""
    config: ActorConfig
    perception: Perception
    outbox: Outbox
    inbox: Mapping[tuple[int, str], np.ndarray]

    kinds: Sequence[Kind] = ()
    """The message kinds that this method defines. `hear` receives their rows."""
    counts_visits = False
    """True if the method calls `learner.visits`. Visits are counted only then."""
    reads_changes = False
    """True if the method reads the `value`, `target` or `learned` field of transitions."""
    revises = False
    """True if the method calls `adopt` or `push`, which require `Learner.adopt`."""
    requires_uncertainty = False
    """True if the method calls `learner.estimate_uncertainty`."""
    prepares = False
    """True if `share` is to be called even before `transfer.first_episode`."""
    announces = False
    """True to send, with a question, the action that the student would play unadvised."""

    # Hooks, in the order of their calls within a tick. Rows are numpy records, in lane order.

    def hear(self, sender: int, kind: str, rows: np.ndarray) -> None:
        """Handle received `rows` of `kind`, one of `kinds`. `sender` is a peer index."""

    def take_stale(self, states: np.ndarray, ages: np.ndarray) -> None:
        """Handle late answers: `states["advice"]` arrived `ages` ticks after the questions."""

    def share(self, transitions: np.ndarray, steps: np.ndarray) -> None:
        """Send unrequested data with `push` or `send`, after learning from `transitions`."""

    def ask(self, steps: np.ndarray) -> np.ndarray | None:
        """Return the peers to ask: a mask [step, peer], a mask [step] for `teachers`, or None.

        No question is sent for a step whose `advice` is already set, by this hook or an earlier
        one.
        """
        return None

    def accompany(self, steps: np.ndarray, asked: np.ndarray) -> None:
        """Send extra rows of an urgent kind with the questions. `asked` is a mask [step, peer]."""

    def answer(self, student: int, questions: np.ndarray) -> np.ndarray:
        """Return an action for each of the `questions` from peer `student`, or -1 to decline.

        `questions["values"]` holds this teacher's action values.
        """
        return self.best(questions)

    def take(self, steps: np.ndarray, answers: np.ndarray) -> None:
        """Set `steps["advice"]`, the action to play, from `answers`: ANSWER [step, peer].

        `steps` contains only the lanes that received an answer.
        """
        _follow_majority(steps, answers)

    def reuse_advice(self, steps: np.ndarray) -> None:
        """Set `steps["advice"]` from stored advice. Called at every step; uses no budget."""

    def talk(self, steps: np.ndarray) -> None:
        """Exchange messages in each of `clock.talk_rounds`. `steps["action"]` is already set."""

    def decide(self, steps: np.ndarray) -> None:
        """Optionally overwrite `steps["action"]`. This is the last hook that can change it."""

    def played(self, steps: np.ndarray) -> None:
        """Observe the final `action` and `advice` of `steps`."""

    # Helpers for subclasses to call.

    def best(self, steps: np.ndarray) -> np.ndarray:
        """Return each row's allowed action of highest value."""
        return self.perception.find_best_actions(steps, ADVISE)

    def importance(self, steps: np.ndarray) -> np.ndarray:
        """Return I(s) = max Q - min Q, over each row's legal actions."""
        if len(steps) and not self.learner.has_values:
            raise AgentFault("importance needs action values, and an Agent that teaches has none")
        gaps = np.empty(len(steps))
        _compute_importance(steps, gaps)
        return gaps

    def chance(self, steps: np.ndarray, purpose: int = 0) -> np.ndarray:
        """Return a uniform random number in [0, 1) for each of `steps`.

        It is a function of the step and `purpose`; each `purpose` selects an independent stream.
        """
        draws = np.empty(len(steps))
        _draw_for_steps(steps, METHOD_PURPOSES + 1 + purpose, draws)
        return draws

    def rows(self, kind: str, steps: np.ndarray, **fields: Any) -> np.ndarray:
        """Return a row of `kind` for each of `steps`, with its lane and board and with `fields`."""
        rows = allocate_rows(len(steps), self.outbox.kinds[kind].row)
        for name, values in {"lane": steps["lane"], "board": steps["board"], **fields}.items():
            rows[name] = values
        return rows

    def send(self, kind: str, rows: np.ndarray, to: int | np.ndarray | None = None) -> None:
        """Send `rows` to `to`: a peer index, a mask [row, peer], or None for all partners."""
        self.outbox.send(kind, rows, self.partners.take(rows["lane"], 0) if to is None else to)

    def push(self, kind: str, states: np.ndarray, actions: Any, values: Any) -> None:
        """Send all partners an action and a value for each of `states`.

        Receivers pass the `kind` "tuples" to `Learner.adopt`, and "endings" to `Learner.approach`.
        """
        actions, values = check_examples("push", states, actions, values, self.learner.space, 0)
        senses = states["senses"]
        self.send(kind, self.rows(kind, states, senses=senses, action=actions, value=values))

    def beside(self, sender: int, kind: str, steps: np.ndarray) -> np.ndarray:
        """Return, for each of `steps`, this round's row of `kind` from `sender`, or a zero row."""
        received, rows = self.inbox.get((sender, kind)), self.rows(kind, steps)
        if received is not None:
            indices = find_step_indices(steps, received)
            rows.put(indices[indices != NONE], received.compress(indices != NONE))
        return rows

    def adopt(self, steps: np.ndarray, actions: Any, values: Any) -> None:
        """Set the learner's Q(step, action) to `values`. Skip actions of -1 and frozen lanes."""
        actions, values = check_examples("adopt", steps, actions, values, self.learner.space, NONE)
        is_adopted = (actions != NONE) & ~self.learner.frozen[steps["lane"]]
        self.learner.adopt(steps[is_adopted], actions[is_adopted], values[is_adopted])
        self.learner.fill_values(steps)


class Method(Transfer):
    """The interface that `Advisor` calls: a built-in method, or the adapter of a user's."""

    forecaster: Any  # None in a game without opponent models
    learners: Sequence[StudentLearner]  # a curriculum's mentor has one for each student
    method_group: np.ndarray  # [lane, peer]: the seats whose method is this seat's
    silent_when_finished: np.ndarray | None  # by lane, if any has no `transfer.finished_teach`
    requires_values = False  # `answer` reads the teacher's action values
    obeys_first_episode = True

    @classmethod
    def implements(cls, hook: str) -> bool:
        return has_method(cls, hook)

    @classmethod
    def has_flag(cls, flag: str, settings: TransferSettings) -> bool:
        """Whether a class flag such as `revises` holds in a lane with these `settings`."""
        return getattr(cls, flag)

    @property
    def decides_late(self) -> bool:
        """Whether the student must defer its action to the `decide` round.

        Otherwise it acts in `observe` unless some lane has an open question. The hooks listed here
        could detect that difference, which would make one lane's results depend on another lane.
        """
        return any(map(self.implements, ("reuse_advice", "talk", "decide", "played")))

    @property
    def reuses_advice(self) -> bool:
        return self.implements("reuse_advice")

    def mask_kind_lanes(self, kind: Kind) -> Any:
        """Return a mask of the lanes in which to declare `kind`, or one bool for all lanes."""
        return True

    def hear_all(self, deliveries: Sequence[Delivery], select_lanes: Any) -> None:
        """Pass a round's `deliveries` to `hear`. `select_lanes(rows)` filters rows by lane."""
        for sender, message in deliveries:
            if len(rows := select_lanes(message.rows(self.outbox.kinds[message.kind].row))):
                self.hear(sender, message.kind, rows)

    def select_teachers(self, steps: np.ndarray) -> np.ndarray | None:
        """Return `ask` as a mask [step, peer]."""
        if self.announces:
            self.perception.choose_actions(steps)
        asked = self.ask(steps)
        if asked is None or asked.ndim == 2:
            return asked
        return asked[:, None] & self.teachers.take(steps["lane"], 0)

    def encode_questions(self, steps: np.ndarray) -> tuple[str, np.ndarray]:
        return self.perception.encode_questions(steps)

    def send_questions(self, steps: np.ndarray, asked: np.ndarray) -> None:
        self.outbox.send(*self.encode_questions(steps), asked)
        if self.announces:
            self.send("intended", self.rows("intended", steps, action=steps["action"]), asked)
        self.accompany(steps, asked)

    def prepare_questions(self, student: int, questions: np.ndarray) -> np.ndarray:
        """Return the `questions` that this teacher will answer, with the inputs of `answer` set."""
        if self.silent_when_finished is not None:
            lanes = questions["lane"]
            is_playing = self.lanes["tick"][lanes] == questions["tick"]
            questions = questions.compress(is_playing | ~self.silent_when_finished[lanes])
        if (intended := self.inbox.get((student, "intended"))) is not None:
            indices = find_step_indices(questions, intended)
            questions["action"][indices[indices != NONE]] = intended["action"][indices != NONE]
        if self.forecaster:
            self.forecaster.predict_for_student(student, questions)
        return self.get_teacher(student).value_questions(student, questions)

    def get_teacher(self, student: int) -> StudentLearner:
        return self.learner

    def end_stage(self, lane: int, stage: int) -> None:
        """Called when `stage` of `lane` has ended, before the learner is reset."""


@kernel
def _compute_importance(steps: np.ndarray, gaps: np.ndarray) -> None:
    for index, step in enumerate(steps):
        lowest = highest = find_best_value(step.values, step.legal)
        for action in range(len(step.legal)):
            lowest = min(lowest, step.values[action]) if step.legal[action] else lowest
        gaps[index] = highest - lowest


@kernel
def _draw_for_steps(steps: np.ndarray, purpose: int, draws: np.ndarray) -> None:
    for index, step in enumerate(steps):
        draws[index] = draw_uniform(step, purpose)


@kernel
def _follow_majority(steps: np.ndarray, answers: np.ndarray) -> None:
    """Set each step's `advice` to the action with the most votes. Ties break at random."""
    for index, step in enumerate(steps):
        max_votes = tie_count = 0
        for answer in answers[index]:
            votes = _count_votes(answers[index], answer.action)
            tie_count = tie_count * (votes <= max_votes) + (votes >= max_votes)
            max_votes = max(max_votes, votes)
        skipped = int(draw_uniform(step, METHOD_PURPOSES) * tie_count)
        for answer in answers[index]:
            if max_votes and _count_votes(answers[index], answer.action) == max_votes:
                step.advice, skipped = answer.action if skipped == 0 else step.advice, skipped - 1


@kernel
def _count_votes(answers: np.ndarray, action: int) -> int:
    votes = 0
    for answer in answers[: len(answers) * (action != NONE)]:
        votes += answer.action == action
    return votes
