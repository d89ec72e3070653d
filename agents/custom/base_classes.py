"""The classes that a researcher derives from. Their attributes are set before `__init__` runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.core.component import Component
from agents.core.view import View
from agents.custom.user_messages import EncodedValue, encode_value


class Custom(Component):
    """The attributes that are injected into every custom class."""

    seat: str
    """This object's seat, such as "navigator-0"."""
    partners: tuple[str, ...]
    """The other seats with the same role."""
    seats: tuple[str, ...]
    """Every seat of the run."""


class OneLane(Custom):
    """A custom class with one object for each seat and seed."""

    rng: np.random.Generator
    """A generator that is seeded by the seed and the seat."""
    seed: int
    settings: dict[str, Any]
    """The scenario's settings for this seat's role."""
    params: dict[str, Any]
    """The scenario's user-defined `params` for this seat."""
    fitness: dict[str, float]
    """On the minefield, each navigator's running mean of success, as last received."""
    _lane: int

    def log(self, name: str, value: float) -> None:  # type: ignore[override]
        """Record `value` as the measure `name`, under the current episode."""
        self._measures.log(self._lane, name, value)


class Agent(OneLane):
    """Plays one seat for one seed. Only `act` is needed; a tick calls the rest in this order."""

    _outbox: list[EncodedValue]

    def learn(self, view: View, action: int, reward: float, after: View) -> None:
        """Learn from the last step. `after.done` says whether it ended the episode."""

    def choose_teacher(self, view: View) -> str | None:
        """Return the seat to ask about `view`, or None. `act` gets the answer as `view.advice`."""
        return None

    def take_stale(self, view: View, age: int) -> None:
        """Handle the late answer `view.advice` to a question that was sent `age` ticks ago."""

    def advise(self, view: View) -> int | None:
        """Return the action that `view.student` should play, or None to decline."""
        return None

    def talk(self, view: View) -> None:
        """Called in each of `clock.talk_rounds`. Messages sent here arrive before any seat acts."""

    def act(self, view: View) -> int:
        """Return one of `view.legal`."""
        raise NotImplementedError

    def intend(self, view: View) -> int | None:
        """Return the action that `act` would play without advice. May change only `rng`.

        The result fills the `intended` column of the steps table, and is sent with questions if the
        transfer method sets `announces`.
        """
        return None

    def send(self, to: str, kind: str, value: Any) -> None:
        """Send `value` to the seat `to`: numbers, text, bytes, None, or lists and dicts of them."""
        self._outbox.append(encode_value(self, self._lane, to, kind, value))

    def receive(self, sender: str, kind: str, value: Any) -> None:
        """Handle a `value` from another custom agent. Lists and arrays arrive as tuples."""


class BatchAgent(Custom):
    """Plays one seat for all seeds at once: Agent's methods, on numpy record arrays of views.

    `views.lane` is each row's lane, and indexes the lists below.
    """

    rngs: list[np.random.Generator]
    seeds: list[int]
    settings: list[dict[str, Any]]
    params: list[dict[str, Any]]
    fitness: list[dict[str, float]]
    _outbox: list[EncodedValue]

    def learn(self, views: Any, actions: np.ndarray, rewards: np.ndarray, after: Any) -> None:
        """Learn from each row's last step."""

    def choose_teacher(self, views: Any) -> Sequence[str | None]:
        """For each row, the seat to ask or None."""
        return [None] * len(views)

    def take_stale(self, views: Any, ages: np.ndarray) -> None:
        """Handle the late answers `views.advice` to questions that were sent `ages` ticks ago."""

    def advise(self, views: Any) -> Any:
        """Return an action for each row, or -1 to decline."""
        return np.full(len(views), -1)

    def talk(self, views: Any) -> None:
        """Called in each of `clock.talk_rounds`."""

    def act(self, views: Any) -> Any:
        """For each row, an action where the mask `views.legal` is true."""
        raise NotImplementedError

    def intend(self, views: Any) -> Any:
        """Return, for each row, the action that `act` would play without advice, or -1."""
        return np.full(len(views), -1)

    def send(self, lane: int, to: str, kind: str, value: Any) -> None:
        """Send `value` to the seat `to` in `lane`, as `Agent.send` does."""
        if not 0 <= lane < len(self.seeds):
            raise ValueError(f"there is no lane {lane}; take lanes from views.lane")
        self._outbox.append(encode_value(self, lane, to, kind, value))

    def receive(self, lane: int, sender: str, kind: str, value: Any) -> None:
        """Handle a `value` from another custom agent in `lane`."""


class TeacherRule(OneLane):
    """Replaces only the built-in navigator's choice of teacher."""

    def choose_teacher(self, view: View) -> str | None:
        """The seat to ask about this view, or None."""
        raise NotImplementedError

    def observe_outcome(
        self, teacher: str, view: View, action: int, reward: float, next_view: View
    ) -> None:
        """Learn what came of a step on which `teacher` advised `view.advice`."""


class OpponentModel(OneLane):
    """Leaves the built-in navigator in its seat, and replaces its models of the predators."""

    def train(self, views: list[View], actions: list[int]) -> None:
        """Learn from the predators' demonstrations, once, before the first tick."""

    def observe_action(self, view: View, action: int) -> None:
        """Learn that the nearby predator `view.opponent`, with this view, has played `action`."""

    def predict(self, view: View) -> int:
        """What the predator `view.opponent` will do with this view."""
        raise NotImplementedError
