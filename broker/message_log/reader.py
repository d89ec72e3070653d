"""Reads the message log, with one chunk in memory at a time.

Opening a log verifies the checksums of the whole file, and reading a chunk verifies the chunk's. A
truncated file does not count as damaged: its complete chunks are its valid prefix.
"""

import io
import shutil
import struct
import tempfile
import weakref
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgpack
import numpy as np
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.stream_reader import StreamReader

from broker.errors import BadInput, DiskFull, check_format, translate_disk_full
from broker.message import parse_message
from broker.message_log.normalization import normalize_log
from broker.message_log.writer import END, INDEX, MAGIC, PROFILE, RUN, TICK
from broker.version import FORMAT

_RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
_CHUNK_HEADER = struct.Struct("<QQQI8sQ")  # first time, last time, raw size, CRC, codec, size
_ZSTD = b"\4\0\0\0zstd"
_MESSAGE_INDEX_HEADER = struct.Struct("<HI")  # channel, size
_DATA_OPCODES = (Opcode.HEADER, Opcode.METADATA, Opcode.CHANNEL, Opcode.MESSAGE_INDEX)
_INITIAL_OPCODES = (Opcode.HEADER, Opcode.METADATA, *[Opcode.CHANNEL] * 4, Opcode.CHUNK)
_EMPTY_FOOTER = _RECORD_HEADER.pack(Opcode.FOOTER, 20) + bytes(
    20
)  # StreamReader reads up to a footer
_MAX_RECORD_BYTES = 2**31
_DECODE_ERRORS = (
    ValueError,
    TypeError,
    OverflowError,
    struct.error,
    McapError,
    zstandard.ZstdError,
)


class DamagedLog(BadInput):
    """A log's bytes differ from those that were written."""

    def __init__(self, path: Path, detail: str) -> None:
        super().__init__(f"{path} is damaged: {detail}")


class Entry(NamedTuple):
    """One entry of a tick's journal."""

    event: str
    round: int
    items: list[Any]  # messages, or the names of seats that were late


class Tick(NamedTuple):
    number: int
    packed: bytes  # as stored: [tick, journal]
    path: Path

    def decode_journal(self) -> list[Entry]:
        try:
            _, entries = msgpack.unpackb(self.packed, use_list=False)
            return [
                Entry(
                    event,
                    round_number,
                    [*map(str if type(items[0]) is str else parse_message, items)],
                )
                for event, round_number, items in entries
            ]
        except (*_DECODE_ERRORS, LookupError):
            raise DamagedLog(
                self.path, f"tick {self.number} does not decode as [tick, journal]"
            ) from None


class Chunk(NamedTuple):
    offset: int
    length: int
    first_tick: int
    last_tick: int


def _has_foreign_layout(path: Path) -> bool:
    """Return whether `path` is an MCAP file whose first records differ from LogWriter's."""
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return False
        for expected_opcode in _INITIAL_OPCODES:
            if len(header := file.read(_RECORD_HEADER.size)) < _RECORD_HEADER.size:
                return False
            opcode, length = _RECORD_HEADER.unpack(header)
            if opcode != expected_opcode:
                is_empty_log = (expected_opcode, opcode) == (Opcode.CHUNK, Opcode.DATA_END)
                return not is_empty_log
            file.seek(min(length, _MAX_RECORD_BYTES), io.SEEK_CUR)
    return False


def _has_consistent_length(opcode: int, length: int, prefix: bytes) -> bool:
    """Return whether `length` matches the size in `prefix`, the start of the record's body.

    Chunks and message indexes store their length twice, which distinguishes damage from truncation.
    """
    if opcode == Opcode.CHUNK and len(prefix) == _CHUNK_HEADER.size:
        return _CHUNK_HEADER.unpack(prefix)[4:] == (_ZSTD, length - _CHUNK_HEADER.size)
    if opcode == Opcode.MESSAGE_INDEX and len(prefix) >= _MESSAGE_INDEX_HEADER.size:
        return _MESSAGE_INDEX_HEADER.unpack_from(prefix)[1] == length - _MESSAGE_INDEX_HEADER.size
    return True


class LogReader:
    """Reads a log. Unless `is_complete`, the file is truncated and `chunks` is its valid prefix."""

    def __init__(self, path: Path) -> None:
        self.path = self._data_path = path
        self.chunks: list[Chunk] = []
        self.is_complete = False
        self.format = FORMAT
        try:
            stored_format = self._normalize_copy() if _has_foreign_layout(path) else None
            with self._data_path.open("rb") as file:
                self._scan_file(file, self._data_path.stat().st_size)
            self.format = stored_format or self.format
        except DiskFull:
            raise
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None

    @cached_property
    def header(self) -> dict[str, Any] | None:
        """The data needed to rebuild the run, or None if the log ends before the run began."""
        return self._read_document(0, RUN)

    @cached_property
    def end(self) -> dict[str, Any] | None:
        """The run's status and fingerprints, or None if the log was not closed."""
        return self._read_document(-1, END)

    @property
    def status(self) -> str:
        """The run's status, or "incomplete" if the file is truncated."""
        return str(self.end.get("status")) if self.is_complete and self.end else "incomplete"

    def iter_ticks(self, first_chunk: int = 0, stop_chunk: int | None = None) -> Iterator[Tick]:
        for chunk in self.chunks[first_chunk:stop_chunk]:
            for message in self._read_chunk(chunk):
                if message.channel_id == TICK:
                    yield Tick(message.log_time - 1, message.data, self.path)

    def find_tick_chunk(self, tick: int) -> int:
        """Return the index of the chunk that holds `tick`."""
        return bisect_left(self.chunks, tick, key=lambda chunk: chunk.last_tick)

    def find_episode_chunk(self, lane: int, episode: int) -> int:
        """Return the index of the chunk in which `lane` begins `episode` (over all stages)."""
        return bisect_left(
            range(len(self.chunks)), episode, key=lambda n: self.read_episode_index(n)[lane]
        )

    def read_episode_index(self, chunk_index: int) -> np.ndarray:
        """Return each lane's current episode at the end of a chunk."""
        return np.frombuffer(
            self._unpack_message(self._read_chunk(self.chunks[chunk_index])[-1]), "<i8"
        )

    def _read_document(self, chunk_index: int, channel: int) -> dict[str, Any] | None:
        for message in self._read_chunk(self.chunks[chunk_index]) if self.chunks else ():
            if message.channel_id == channel:
                return self._unpack_message(message)
        return None

    def _unpack_message(self, message: records.Message) -> Any:
        try:
            content = msgpack.unpackb(message.data)
        except _DECODE_ERRORS:
            content = None
        if not isinstance(content, bytes if message.channel_id == INDEX else dict):
            raise DamagedLog(self.path, f"a record of tick {message.log_time - 1} is unreadable")
        return content

    def _read_chunk(self, chunk: Chunk) -> list[records.Message]:
        with self._data_path.open("rb") as file:
            file.seek(chunk.offset)
            data = file.read(_RECORD_HEADER.size + chunk.length)
        try:
            uncompressed_size = _CHUNK_HEADER.unpack_from(data, _RECORD_HEADER.size)[2]
            if (
                zstandard.frame_content_size(data[_RECORD_HEADER.size + _CHUNK_HEADER.size :])
                == uncompressed_size
            ):
                stream = io.BytesIO(data + _EMPTY_FOOTER + MAGIC)
                reader = StreamReader(stream, skip_magic=True, validate_crcs=True)
                messages = [
                    record for record in reader.records if isinstance(record, records.Message)
                ]
                tick_range = (messages[0].log_time - 1, messages[-1].log_time - 1)
                if tick_range == chunk[2:] and messages[-1].channel_id == INDEX:
                    return messages
        except (*_DECODE_ERRORS, IndexError):
            pass
        earlier_chunks = self.chunks[: self.chunks.index(chunk)]
        predecessor = f"tick {earlier_chunks[-1].last_tick}" if earlier_chunks else "its header"
        raise DamagedLog(
            self.path, f"the chunk at byte {chunk.offset}, after {predecessor}, is corrupt"
        )

    def _normalize_copy(self) -> int:
        """Rewrite the log to a temporary file that lives as long as `self`. Return its format."""
        temporary_directory = tempfile.mkdtemp(prefix="memefield-")
        weakref.finalize(self, shutil.rmtree, temporary_directory, ignore_errors=True)
        self._data_path = Path(temporary_directory, "messages.mcap")
        try:
            with translate_disk_full(self._data_path):
                return check_format(normalize_log(self.path, self._data_path), self.path)
        except BadInput:
            raise
        except (*_DECODE_ERRORS, LookupError, RuntimeError):  # lz4 raises RuntimeError
            raise DamagedLog(self.path, "the mcap library cannot read it to its end") from None

    def _scan_file(self, file: BinaryIO, size: int) -> None:
        """Fill `chunks`, and verify everything that needs no decompression."""
        magic = file.read(len(MAGIC))
        if not MAGIC.startswith(magic):
            raise BadInput(f"{self.path} is not a Memefield log: it is not an MCAP file")
        checksum, in_summary = zlib.crc32(magic), False
        for record_index, (offset, header, body) in enumerate(self._iter_records(file, size)):
            opcode = header[0]
            if record_index < 2:
                self._check_identity(opcode, body, record_index)
            elif opcode == Opcode.CHUNK and not in_summary:
                self._register_chunk(offset, body)
            elif opcode == Opcode.DATA_END and not in_summary:
                self._verify_checksum(checksum, body, f"bytes 0 to {offset}")
                checksum, in_summary = 0, True
                continue
            elif opcode == Opcode.FOOTER and in_summary:
                self._verify_checksum(
                    zlib.crc32(header + body[:-4], checksum), body[-4:], "its summary"
                )
                tail = file.read(len(MAGIC) + 1)
                if not MAGIC.startswith(tail):
                    raise DamagedLog(self.path, f"it ends in {tail!r}; expected {MAGIC!r}")
                self.is_complete = tail == MAGIC
                return
            elif opcode not in _DATA_OPCODES and not in_summary:
                raise DamagedLog(
                    self.path, f"the record at byte {offset} has unknown opcode {opcode}"
                )
            checksum = zlib.crc32(body, zlib.crc32(header, checksum))
        file.seek(max(size - len(MAGIC), 1))
        if file.read(len(MAGIC)) == MAGIC:
            raise DamagedLog(self.path, "its records do not lead to its footer")

    def _iter_records(self, file: BinaryIO, size: int) -> Iterator[tuple[int, bytes, bytes]]:
        """Yield the offset, header and body of each complete record."""
        while (offset := file.tell()) + _RECORD_HEADER.size <= size:
            header = file.read(_RECORD_HEADER.size)
            opcode, length = _RECORD_HEADER.unpack(header)
            prefix = file.read(min(length, _CHUNK_HEADER.size))
            if length > _MAX_RECORD_BYTES or not _has_consistent_length(opcode, length, prefix):
                raise DamagedLog(self.path, f"the record at byte {offset} has a corrupt header")
            if offset + _RECORD_HEADER.size + length > size:
                return
            yield offset, header, prefix + file.read(length - len(prefix))

    def _check_identity(self, opcode: int, body: bytes, record_index: int) -> None:
        """Check that record 0 has Memefield's profile, or that record 1 has a supported format."""
        stream = ReadDataStream(io.BytesIO(body))
        try:
            if record_index == 0:
                if opcode == Opcode.HEADER and records.Header.read(stream).profile == PROFILE:
                    return
            elif opcode == Opcode.METADATA:
                stored_format = int(records.Metadata.read(stream).metadata["format"])
                self.format = check_format(stored_format, self.path)
                return
        except BadInput:
            raise
        except (*_DECODE_ERRORS, KeyError):
            pass
        raise BadInput(f"{self.path} is an MCAP file, but not a Memefield log")

    def _register_chunk(self, offset: int, body: bytes) -> None:
        if len(body) >= _CHUNK_HEADER.size:
            first, last, uncompressed_size, *_ = _CHUNK_HEADER.unpack_from(body)
            if uncompressed_size <= _MAX_RECORD_BYTES:
                self.chunks.append(Chunk(offset, len(body), first - 1, last - 1))
                return
        raise DamagedLog(self.path, f"the chunk at byte {offset} has a corrupt header")

    def _verify_checksum(self, checksum: int, stored_checksum: bytes, description: str) -> None:
        if checksum.to_bytes(4, "little") != stored_checksum:
            for chunk in self.chunks:  # a corrupt chunk raises a more precise error
                self._read_chunk(chunk)
            expected = int.from_bytes(stored_checksum[:4], "little")
            raise DamagedLog(
                self.path, f"the CRC-32 of {description} is {checksum:08x}; expected {expected:08x}"
            )
