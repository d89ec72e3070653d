"""The messages of one board in one tick, deduplicated and with their delivery status."""

from collections.abc import Iterable
from typing import NamedTuple

from broker.message import WORLD
from broker.routing.ledger import SENT
from memefield.replays.log.messages import LoggedMessage
from world.simulation.clock import NOTE


class TickMessages(NamedTuple):
    tick: int
    messages: list[LoggedMessage]  # sent in this tick. `event` is the last journal event of each
    expired: list[LoggedMessage]  # sent in an earlier tick, and dropped in this one

    @classmethod
    def from_journal(cls, tick: int, entries: Iterable[LoggedMessage]) -> TickMessages:
        """Merge `entries`, which list a message as sent, and again if it is dropped or delayed."""
        messages, expired = list[LoggedMessage](), []
        indices_by_content: dict[tuple[str, str, str, bytes], list[int]] = {}
        for entry in entries:
            content = entry.kind, entry.sender, entry.receiver, entry.rows.tobytes()
            indices = indices_by_content.setdefault(content, [])
            if entry.event in (SENT, NOTE):
                indices.append(len(messages))
                messages.append(entry)
            elif indices:
                messages[indices.pop()] = entry
            else:
                expired.append(entry)
        return cls(tick, messages, expired)

    def get_sent(self, kind: str) -> list[LoggedMessage]:
        return [m for m in self.messages if m.kind == kind and m.event != NOTE]

    def get_notes(self, kind: str) -> list[LoggedMessage]:
        return [m for m in self.messages if m.kind == kind and m.event == NOTE]

    def get_agent_messages(self) -> list[LoggedMessage]:
        """Return the messages from one agent to another."""
        return [m for m in self.messages if WORLD not in (m.sender, m.receiver)]

    def get_actions(self) -> dict[str, int]:
        """Return the action of every seat that sent one."""
        return {act.sender: int(act.rows["action"][0]) for act in self.get_sent("act")}

    def get_delivered_advice(self) -> list[LoggedMessage]:
        return [advice for advice in self.get_sent("advice") if not get_delivery_status(advice)]

    def get_undelivered_pairs(self) -> list[tuple[str, str]]:
        """Return (teacher, student) for every `ask` or `advice` that was dropped or delayed."""
        questions = filter(get_delivery_status, self.get_sent("ask"))
        answers = filter(get_delivery_status, self.get_sent("advice"))
        return [
            *((question.receiver, question.sender) for question in questions),
            *((answer.sender, answer.receiver) for answer in answers),
        ]


def get_delivery_status(message: LoggedMessage) -> str:
    """Return "lost", "late", "over budget" or "delayed", or "" if `message` arrived normally."""
    return "" if message.event in (SENT, NOTE) else message.event.replace("_", " ")
