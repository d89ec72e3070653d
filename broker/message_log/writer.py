"""Writes the message log, an MCAP file that can be truncated to a checkpoint and continued.

Its channels all hold msgpack, and a message's log time is its tick plus one:

    run    once: what is needed to rebuild the run
    tick   [tick, [[event, round, messages], ...]]
    index  last in every chunk: each lane's count of episodes, as little-endian int64
    end    once, if the log was closed: the run's status and fingerprints

mcap's Writer cannot append to an existing file, so this module writes the records itself.
"""

import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zstandard
from mcap import records
from mcap.data_stream import RecordBuilder

from broker.errors import FileChanged
from broker.filesystem.storage import is_same_file
from broker.message import pack
from broker.version import FORMAT, RELEASE

MAGIC = b"\x89MCAP0\r\n"  # begins and ends every MCAP file
PROFILE = "memefield"
RUN, TICK, INDEX, END = range(1, 5)
TOPICS = {RUN: "run", TICK: "tick", INDEX: "index", END: "end"}
SIZE_LIMIT = "size_limit"  # the status in `end` of a log that was closed before its run ended
_CHUNK_BYTES = 2**20
_CHUNK_INDEX_BYTES = 128  # an upper bound for one chunk's record in the summary
_CHANNELS = [
    records.Channel(
        id=channel_id, topic=topic, message_encoding="msgpack", metadata={}, schema_id=0
    )
    for channel_id, topic in TOPICS.items()
]
_HEADER = records.Header(profile=PROFILE, library=f"memefield {RELEASE}")


class LogWriter:
    """Writes a log. `is_full` is set once another chunk and the summary could exceed `max_size`."""

    def __init__(
        self,
        path: Path,
        episodes: np.ndarray,
        state: dict[str, Any] | None,
        max_size: int | None = None,
    ) -> None:
        """Start a log, or continue it from `state`, the result of `snapshot`.

        `episodes` is the game's live array of episode numbers, which each index message copies.
        """
        self._path = path
        self._episodes = episodes
        self._max_size = max_size
        self.is_full = False
        self._chunk = RecordBuilder()
        self._entries: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # time, offset
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._file = path.open("r+b" if state else "wb")
        self._size: int = state["size"] if state else 0
        self._checksum: int = state["checksum"] if state else 0
        self._chunks = [_StoredChunk(*chunk) for chunk in state["chunks"]] if state else []
        self._message_counts = Counter(dict(state["counts"]) if state else {})  # by channel
        # An indexed reader would skip an earlier release's chunks, and read part of the log.
        self._has_indexes = all(chunk.index_offsets for chunk in self._chunks)
        self._file.seek(self._size)
        self._file.truncate()
        if state:
            self._metadata: tuple[int, int] = state["metadata"]  # its offset and length
        else:
            self._write(MAGIC + _serialize_records(_HEADER))
            version = _serialize_records(
                records.Metadata(name=PROFILE, metadata={"format": str(FORMAT)})
            )
            self._metadata = self._size, len(version)
            self._write(version + _serialize_records(*_CHANNELS))

    def append(self, channel: int, tick: int, content: Any) -> None:
        """Append `content` as msgpack, and write the chunk if it is full."""
        self.add_encoded(channel, tick + 1, pack(content))
        if len(self._chunk.buffer) >= _CHUNK_BYTES or channel == RUN:
            self._close_chunk()

    def snapshot(self) -> dict[str, Any]:
        """Flush the log to disk, and return the state from which to continue it."""
        self._close_chunk()
        os.fsync(self._file.fileno())
        return {
            "size": self._size,
            "checksum": self._checksum,
            "chunks": self._chunks,
            "counts": [*self._message_counts.items()],
            "metadata": self._metadata,
        }

    def finish(self) -> dict[str, int]:
        """Write MCAP's summary and footer, close the file, and return its size and CRC-32."""
        self._close_chunk()
        self._write(_serialize_records(records.DataEnd(self._checksum)))
        start = self._size
        chunks = (chunk.to_record() for chunk in self._chunks)
        metadata = records.MetadataIndex(*self._metadata, PROFILE)
        summary = _serialize_records(*_CHANNELS, self._build_statistics(), *chunks, metadata)
        # The summary's checksum covers the footer too, up to the checksum itself.
        checksum = zlib.crc32(summary + _serialize_records(records.Footer(start, 0, 0))[:-4])
        self._write(summary + _serialize_records(records.Footer(start, 0, checksum)) + MAGIC)
        os.fsync(self._file.fileno())
        self.close()
        return {"size": self._size, "checksum": self._checksum}

    def close(self) -> None:
        self._file.close()

    def _build_statistics(self) -> records.Statistics:
        return records.Statistics(
            attachment_count=0,
            channel_count=len(_CHANNELS),
            channel_message_counts=dict(sorted(self._message_counts.items())),
            chunk_count=len(self._chunks),
            message_count=self._message_counts.total(),
            message_start_time=0,
            message_end_time=self._chunks[-1].last_time if self._chunks else 0,
            metadata_count=1,
            schema_count=0,
        )

    def add_encoded(self, channel: int, log_time: int, data: bytes) -> None:
        """Add a message whose `data` is already encoded. An INDEX message ends its chunk."""
        self._entries[channel].append((log_time, len(self._chunk.buffer)))
        records.Message(
            channel_id=channel,
            log_time=log_time,
            publish_time=log_time,
            sequence=0,
            data=data,
        ).write(self._chunk)
        if channel == INDEX:
            self._write_chunk(log_time)

    def _close_chunk(self) -> None:
        if self._entries:
            last_time = max(entries[-1][0] for entries in self._entries.values())
            self.add_encoded(INDEX, last_time, pack(self._episodes.astype("<i8").tobytes()))

    def _write_chunk(self, last_time: int) -> None:
        entries_by_channel, self._entries = self._entries, defaultdict(list)
        first_time = min(entries[0][0] for entries in entries_by_channel.values())
        uncompressed = self._chunk.end()
        compressed = self._compressor.compress(uncompressed)
        chunk = _serialize_records(
            records.Chunk(
                compression="zstd",
                data=compressed,
                message_start_time=first_time,
                message_end_time=last_time,
                uncompressed_crc=zlib.crc32(uncompressed),
                uncompressed_size=len(uncompressed),
            )
        )
        indexes, index_offsets = b"", []
        for channel, entries in sorted(entries_by_channel.items()):
            self._message_counts[channel] += len(entries)
            if self._has_indexes:
                index_offsets.append((channel, self._size + len(chunk) + len(indexes)))
                indexes += _serialize_records(records.MessageIndex(channel, entries))
        sizes = len(chunk), len(compressed), len(uncompressed), len(indexes)
        self._chunks.append(_StoredChunk(first_time, last_time, self._size, *sizes, index_offsets))
        self._write(chunk + indexes)
        if self._max_size is not None:
            chunk_size = _CHUNK_BYTES + max(chunk.uncompressed_size for chunk in self._chunks)
            reserve = 2 * chunk_size + _CHUNK_INDEX_BYTES * len(self._chunks)
            self.is_full = self._size + reserve > self._max_size

    def _write(self, data: bytes) -> None:
        # Checked before each write, because writing past a truncation would restore the size.
        status = os.fstat(self._file.fileno())
        if status.st_size != self._size or not is_same_file(self._path, status):
            raise FileChanged(self._path)
        self._file.write(data)
        self._file.flush()
        self._size += len(data)
        self._checksum = zlib.crc32(data, self._checksum)


class _StoredChunk(NamedTuple):
    """The position and sizes of a chunk. A checkpoint of format 2 lacks the last two fields."""

    first_time: int
    last_time: int
    offset: int
    length: int
    compressed_size: int
    uncompressed_size: int
    index_length: int = 0
    index_offsets: Sequence[tuple[int, int]] = ()  # the channel and offset of each message index

    def to_record(self) -> records.ChunkIndex:
        return records.ChunkIndex(
            message_start_time=self.first_time,
            message_end_time=self.last_time,
            chunk_start_offset=self.offset,
            chunk_length=self.length,
            message_index_offsets=dict(self.index_offsets),
            message_index_length=self.index_length,
            compression="zstd",
            compressed_size=self.compressed_size,
            uncompressed_size=self.uncompressed_size,
        )


def _serialize_records(*items: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    for item in items:
        item.write(builder)
    return bytes(builder.end())
