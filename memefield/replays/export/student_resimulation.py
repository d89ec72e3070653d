"""Simulates a logged run again, to record what its students computed and sent to no one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agents.actor import Actor, ActorConfig
from agents.runtime.factory import make_actor_factory
from agents.runtime.session import ActorSession
from broker.message_log.reader import Tick
from memefield.replays.log.recording import Recording
from memefield.replays.verification.journal_diff import Difference
from memefield.replays.verification.verifier import Resimulation
from world.games import EVADERS
from world.user_code.bindings import Code
from world.user_code.requirements import get_agent_names


class StudentResimulation(Resimulation):
    """Every tick is compared with the log, which shows that these students are those that wrote it.

    A subclass adds its callbacks to each student's config in `_add_callbacks`.
    """

    def __init__(self, recording: Recording, trusted: Sequence[str], code: Code) -> None:
        self._plan = recording.plan
        super().__init__(recording, trusted, code)

    def _add_callbacks(self, config: ActorConfig) -> ActorConfig:
        raise NotImplementedError

    def _create_session(self, seat: str, code: Mapping[str, Any]) -> ActorSession:
        if seat not in self._plan.sides[EVADERS]:
            return super()._create_session(seat, code)
        name = get_agent_names(self._plan).get(seat)
        factory = make_actor_factory(code[name] if name else None)

        def make_actor(config: ActorConfig) -> Actor:
            return factory(self._add_callbacks(config))

        return ActorSession(make_actor, code)

    def simulate_ticks(self, ticks: Iterable[Tick]) -> Difference | None:
        """Simulate the next `ticks` until the first difference from the log. Return it, or None."""
        interrupted_tick = (self._log.end or {}).get("ticks")
        for tick in ticks:
            if tick.number != interrupted_tick and (difference := self._simulate_tick(tick)):
                return difference
        return None
