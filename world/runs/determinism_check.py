"""Checksums of the messages that user code has sent since the last checkpoint.

The ticks after a rollback or a crash have been played before. If their messages now differ, the
checkpoint lacks some state of the sender, and the run would end with different results.
"""

import zlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack

from broker.routing.ledger import SENT

type Checksums = tuple[tuple[int, str, int], ...]  # (round, sender, CRC-32) of each batch of a tick


class DeterminismCheck:
    def __init__(
        self, path: Path, senders: Collection[str], code_digest: str, first_tick: int
    ) -> None:
        """Load the stored checksums from `first_tick` on, if they have the same `code_digest`."""
        self._path = path
        self._senders = senders
        self._code_digest = code_digest
        self._expected_by_tick = {
            tick: checksums for tick, checksums in self._read_records() if tick >= first_tick
        }
        self._file = path.open("ab")
        self.truncate_file()

    def truncate_file(self) -> None:
        """Drop the checksums of past ticks, which a checkpoint ensures are never played again."""
        self._file.truncate(0)
        for record in (self._code_digest, *self._expected_by_tick.items()):
            self._file.write(msgpack.packb(record))
        self._file.flush()

    def find_diverging_sender(
        self, tick: int, journal: Iterable[tuple[str, int, Sequence[Any]]]
    ) -> str | None:
        """Return the first sender whose messages in `tick` differ from the stored ones, or None.

        The checksums of a tick that is played for the first time are stored instead.
        """
        checksums = tuple(
            (round_number, messages[0].sender, zlib.crc32(msgpack.packb(messages)))
            for event, round_number, messages in journal
            if event == SENT and messages[0].sender in self._senders
        )
        expected = self._expected_by_tick.pop(tick, None)
        if expected is None:
            self._file.write(msgpack.packb((tick, checksums)))
            self._file.flush()
            return None
        differing = [
            entry
            for entry in (*checksums, *expected)
            if (entry in checksums) != (entry in expected)
        ]
        return min(differing, key=lambda entry: entry[0])[1] if differing else None

    def _read_records(self) -> list[tuple[int, Checksums]]:
        """Return the valid prefix of the file. A crash may leave its end truncated or zeroed."""
        parsed_records = []
        with suppress(OSError, ValueError, TypeError, StopIteration), self._path.open("rb") as file:
            records = msgpack.Unpacker(file, use_list=False)
            for tick, checksums in records if next(records) == self._code_digest else ():
                parsed_records.append(
                    (int(tick), tuple((int(n), str(s), int(c)) for n, s, c in checksums))
                )
        return parsed_records

    def close(self) -> None:
        self._file.close()
