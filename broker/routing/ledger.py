"""The cost ledger: counts of messages, rows and bytes by delivery status, route and lane."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from broker.message import Message, pack
from broker.protocol.row_keys import count_rows

SENT = "sent"
DELAYED = "delayed"
EVALUATION = "evaluation"  # not a delivery status: the subset of SENT that evaluation caused
LOST, OVER_BUDGET, LATE = DROPPED = ("lost", "over_budget", "late")
_MAX_BACKLOG = 256  # messages; counting in batches costs a third of counting one at a time


def compute_encoded_size(header: tuple[Any, ...], payloads: Sequence[bytes]) -> int:
    """Return the total msgpack size in bytes of the messages with `header` and `payloads`.

    This is where a message is priced. The byte budget in `link.py` charges only the payload.
    """
    sizes = [*map(len, payloads)]
    # msgpack's length prefix of a byte string has 2, 3 or 5 bytes.
    prefix_bytes = sum([2 if size < 256 else 3 if size < 65536 else 5 for size in sizes])
    return len(pack(header)) * len(sizes) + prefix_bytes + sum(sizes)


class Account:
    """Totals of the messages with one status, kind, sender, receiver and row width."""

    __slots__ = ("bytes", "count", "rows")

    def __init__(self, lane_count: int) -> None:
        self.count = 0
        self.bytes = 0
        self.rows = np.zeros(lane_count, np.int64)  # by lane


class Ledger:
    def __init__(self, lane_count: int) -> None:
        self.lane_count = lane_count
        statuses = (SENT, DELAYED, *DROPPED, EVALUATION)
        self._accounts: dict[str, dict[tuple[Any, ...], Account]] = {
            status: {} for status in statuses
        }
        self._backlogs: dict[str, list[Message]] = {status: [] for status in statuses}

    def count_messages(self, status: str, messages: Iterable[Message]) -> None:
        """Count `messages` under `status`. Their row keys must already be validated."""
        backlog = self._backlogs[status]
        backlog += messages
        if len(backlog) > _MAX_BACKLOG:
            self._flush_backlog(status)

    @property
    def accounts(self) -> dict[str, dict[tuple[Any, ...], Account]]:
        """The accounts by status, then by header: (kind, sender, receiver, width)."""
        for status in self._backlogs:
            self._flush_backlog(status)
        return self._accounts

    def _flush_backlog(self, status: str) -> None:
        """Add the backlog of `status` to its accounts."""
        accounts, payloads_by_header = self._accounts[status], defaultdict(list)
        for message in self._backlogs[status]:
            payloads_by_header[message[:4]].append(message[4])
        self._backlogs[status].clear()
        for header, payloads in payloads_by_header.items():
            account = accounts.get(header) or accounts.setdefault(header, Account(self.lane_count))
            account.count += len(payloads)
            account.bytes += compute_encoded_size(header, payloads)
            count_rows(b"".join(payloads), header[3], account.rows)

    def sum_by_kind(self) -> dict[str, dict[str, int]]:
        """Return the messages, rows and encoded bytes that were sent, by kind."""
        return {kind: totals for (kind,), totals in self._sum_sent(1).items()}

    def sum_by_route(self) -> list[dict[str, Any]]:
        """Return the totals of `sum_by_kind` for each kind, sender and receiver."""
        return [
            {"kind": kind, "sender": sender, "receiver": receiver, **totals}
            for (kind, sender, receiver), totals in self._sum_sent(3).items()
        ]

    def _sum_sent(self, key_length: int) -> dict[tuple[Any, ...], dict[str, int]]:
        """Sum the SENT accounts, grouped by the first `key_length` fields of their headers."""
        totals: dict[tuple[Any, ...], dict[str, int]] = {}
        for header, account in sorted(self.accounts[SENT].items()):
            total = totals.setdefault(header[:key_length], {"count": 0, "rows": 0, "bytes": 0})
            total["count"] += account.count
            total["rows"] += int(account.rows.sum())
            total["bytes"] += account.bytes
        return totals

    def snapshot(self) -> list[Any]:
        return [
            (status, header, account.count, account.bytes, account.rows.tobytes())
            for status, accounts in self.accounts.items()
            for header, account in accounts.items()
        ]

    def restore(self, state: list[Any]) -> None:
        for status, header, count, size, rows in state:
            account = self.accounts[status][header] = Account(self.lane_count)
            account.count, account.bytes = count, size
            account.rows[:] = np.frombuffer(rows, np.int64)
