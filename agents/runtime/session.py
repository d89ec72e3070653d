"""An actor's side of a session: computes one reply for each frame. It does no I/O."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

from agents.actor import Actor, ActorConfig, ActorFactory
from agents.core.measure_buffer import MeasureBuffer
from agents.custom.validation import check_role
from agents.runtime.factory import make_actor_factory
from agents.runtime.migration import restore_format_2
from broker.message import Frame, Message
from world.games import get_role
from world.protocol.round_trips import ASK_ADVICE
from world.user_code.pickling import patch_forking_pickler


class ActorSession:
    def __init__(
        self, make_actor: ActorFactory | None = None, code: Mapping[str, Any] | None = None
    ) -> None:
        """If `make_actor` is None, use the agent that the `welcome` frame names in `code`."""
        self._make_actor = make_actor
        self._code = code or {}
        if make_actor or code:
            patch_forking_pickler()
        self.report_file_usage: Callable[[], str | None] = lambda: None
        self._actor, self._measures = Actor(), MeasureBuffer(0)
        self._is_awaiting_advice, self._asked_at = False, 0.0

    def answer(self, frame: Frame) -> Frame:
        epoch, tick, round_number, cue, messages, body = frame
        if round_number < 0:
            return Frame(epoch, tick, round_number, cue, (), self.answer_control(cue, body))
        body = None
        if cue == "observe":
            self._is_awaiting_advice = True
        elif self._is_awaiting_advice and any(message.kind == "advice" for message in messages):
            self._is_awaiting_advice, body = False, {ASK_ADVICE: perf_counter() - self._asked_at}
        replies: list[Message] = self._actor.handle(cue, tick, messages)
        if cue == "observe":
            self._asked_at = perf_counter()  # any question is sent in this reply
        if self._measures.rows:
            body = (body or {}) | {"measures": self._measures.drain()}
        return tuple.__new__(Frame, (epoch, tick, round_number, cue, replies, body))

    def answer_control(self, cue: str, body: Any = None) -> Any:
        """Return the body of the reply to a session control `cue`, such as `welcome`."""
        match cue:
            case "welcome":  # also after a rollback: recreate the actor from `body["state"]`
                self._make_actor = self._make_actor or self._make_factory(body)
                config = ActorConfig.from_welcome(body)._replace(code=self._code)
                self._actor, self._measures = self._make_actor(config), config.measures
                if body.get("state") is not None:
                    if body.get("state_format") == 2:
                        restore_format_2(self._actor, body["state"])
                    else:
                        self._actor.restore(body["state"])
                    self._measures.drain()  # the constructor's measures predate the checkpoint
            case "snapshot":
                return self._actor.snapshot()
            case "file_usage":
                return self.report_file_usage()
            case "finish":
                return {
                    "lanes": self._actor.report(),
                    "minds": self._actor.minds(),
                    "measures": self._measures.drain(),
                    "params_read": sorted(self._measures.params_read),
                }
        return None

    def _make_factory(self, welcome: Mapping[str, Any]) -> ActorFactory:
        if agent := welcome.get("agent") and self._code[welcome["agent"]]:
            check_role(agent, get_role(welcome["seat"]))
        return make_actor_factory(agent or None)
