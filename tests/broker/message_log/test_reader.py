import io
from collections import Counter

import msgpack
import numpy as np
import pytest
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.reader import make_reader
from mcap.records import Chunk, MessageIndex
from mcap.records import Message as McapMessage
from mcap.writer import CompressionType, Writer

from broker.errors import BadInput
from broker.message import Message
from broker.message_log.reader import DamagedLog, LogReader
from broker.message_log.writer import END, RUN, TICK, LogWriter
from broker.process.import_conflicts import ROOT
from broker.version import FORMAT

TICKS = range(-1, 11)


def make_journal(tick):
    rows = b"\0\0\0" + bytes([tick + 1])
    return [("sent", 0, [Message("act", "a-0", "world", 4, rows)]), ("missed", 2, ["b-0"])]


def write_log(path, finish=True):
    """Write 12 ticks, 3 per chunk. Lane 0 begins an episode every tick, and lane 1 every fifth."""
    episodes = np.full(2, -1)
    writer = LogWriter(path, episodes, None)
    writer.append(RUN, -1, {"custom": []})
    for tick in TICKS:
        episodes[:] = tick, tick // 5
        writer.append(TICK, tick, (tick, make_journal(tick)))
        if tick % 3 == 1:
            writer.snapshot()
    if finish:
        writer.append(END, 11, {"status": "complete"})
        writer.finish()
    writer.close()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "messages.mcap"


def read_journals(path):
    return [(tick.number, tick.decode_journal()) for tick in LogReader(path).iter_ticks()]


def test_a_log_reads_back_as_it_was_written(path):
    write_log(path)
    log = LogReader(path)
    assert (log.header, log.status) == ({"custom": []}, "complete")
    assert read_journals(path) == [(tick, make_journal(tick)) for tick in TICKS]


def test_mcap_library_reads_the_same_ticks(path):
    write_log(path)
    records = make_reader(io.BytesIO(path.read_bytes()), validate_crcs=True).iter_messages("tick")
    assert [message.data for *_, message in records] == [
        tick.packed for tick in LogReader(path).iter_ticks()
    ]


def test_mcap_library_reads_the_metadata_and_statistics(path):
    write_log(path)
    reader = make_reader(io.BytesIO(path.read_bytes()))
    assert [record.metadata for record in reader.iter_metadata()] == [{"format": str(FORMAT)}]
    statistics, messages = (
        reader.get_summary().statistics,
        [message for *_, message in reader.iter_messages()],
    )
    assert statistics.channel_message_counts == Counter(message.channel_id for message in messages)
    assert (statistics.message_count, statistics.message_end_time) == (len(messages), 12)


def test_message_indexes_give_the_time_and_offset_of_every_message(path):
    write_log(path)
    data, indexed = path.read_bytes(), []
    reader = make_reader(io.BytesIO(data))

    def read_record(record_class, buffer, offset, *arguments):
        return record_class.read(ReadDataStream(io.BytesIO(buffer[offset + 9 :])), *arguments)

    for chunk in reader.get_summary().chunk_indexes:
        uncompressed = zstandard.decompress(read_record(Chunk, data, chunk.chunk_start_offset).data)
        index_length = 0
        for channel, index_offset in chunk.message_index_offsets.items():
            entries = read_record(MessageIndex, data, index_offset).records
            index_length += 15 + 16 * len(entries)
            for time, offset in entries:
                length = int.from_bytes(uncompressed[offset + 1 : offset + 9], "little")
                indexed.append(
                    (time, channel, read_record(McapMessage, uncompressed, offset, length))
                )
        assert chunk.message_index_length == index_length
    expected = [
        (message.log_time, message.channel_id, message) for *_, message in reader.iter_messages()
    ]
    assert sorted(indexed, key=lambda row: row[:2]) == sorted(expected, key=lambda row: row[:2])


def copy_with_mcap_writer(source, target, **options):
    reader = make_reader(io.BytesIO(source.read_bytes()))
    writer = Writer(str(target), **options)
    writer.start(reader.get_header().profile)
    channel_ids = {
        channel.topic: writer.register_channel(channel.topic, channel.message_encoding, 0)
        for channel in reversed(reader.get_summary().channels.values())
    }
    for _, channel, message in reader.iter_messages():
        writer.add_message(channel_ids[channel.topic], message.log_time, message.data, 0)
    for record in reader.iter_metadata():
        writer.add_metadata(record.name, record.metadata)
    writer.finish()
    return target


@pytest.mark.parametrize(
    "options",
    [{}, {"chunk_size": 100, "compression": CompressionType.LZ4}, {"use_chunking": False}],
)
def test_copy_by_the_mcap_library_has_the_same_content(path, options):
    write_log(path)
    copy = LogReader(copy_with_mcap_writer(path, path.with_name("copy.mcap"), **options))
    assert (copy.status, copy.format, copy.chunks) == ("complete", FORMAT, LogReader(path).chunks)
    assert read_journals(copy.path) == read_journals(path)


def test_copy_of_a_format_1_log_keeps_its_format_and_a_damaged_copy_is_rejected(path):
    release_path = ROOT / "tests/release/v0_1_0/files/etl-p/messages.mcap"
    assert LogReader(copy_with_mcap_writer(release_path, path)).format == 1
    assert read_journals(path) == read_journals(release_path)
    data = bytearray(path.read_bytes())
    data[len(data) // 4] ^= 1
    path.write_bytes(data)
    with pytest.raises(DamagedLog):
        LogReader(path)


def test_log_truncated_at_any_byte_yields_its_complete_chunks(path):
    write_log(path)
    original = path.read_bytes()
    chunk_ends = {
        min(chunk.message_end_time - 1, TICKS[-1]): chunk.chunk_start_offset + chunk.chunk_length
        for chunk in reversed(make_reader(io.BytesIO(original)).get_summary().chunk_indexes[1:])
    }
    for length in range(len(original)):
        path.write_bytes(original[:length])
        last_tick = max((tick for tick, size in chunk_ends.items() if size <= length), default=-2)
        assert read_journals(path) == [
            (tick, make_journal(tick)) for tick in range(-1, last_tick + 1)
        ]
        assert LogReader(path).status == "incomplete"


@pytest.mark.parametrize("xor_mask", [0x01, 0xFF])
def test_any_flipped_byte_is_reported_on_opening(path, xor_mask):
    write_log(path)
    original = path.read_bytes()
    for offset in range(len(original)):
        path.write_bytes(
            original[:offset] + bytes([original[offset] ^ xor_mask]) + original[offset + 1 :]
        )
        with pytest.raises(BadInput, match=path.name):
            LogReader(path)


@pytest.mark.parametrize("xor_mask", [0x01, 0xFF])
def test_a_flipped_byte_in_an_unfinished_log_never_changes_what_is_read(path, xor_mask):
    write_log(path, finish=False)
    original, expected, first_offset = (
        path.read_bytes(),
        read_journals(path),
        LogReader(path).chunks[0].offset,
    )
    for offset in range(first_offset, len(original)):
        path.write_bytes(
            original[:offset] + bytes([original[offset] ^ xor_mask]) + original[offset + 1 :]
        )
        try:
            actual = read_journals(path)
        except DamagedLog:
            continue
        assert actual == expected, offset


def test_error_gives_the_offset_of_a_corrupt_chunk(path):
    write_log(path)
    chunk, data = LogReader(path).chunks[2], bytearray(path.read_bytes())
    data[chunk.offset + chunk.length] ^= 0xFF
    path.write_bytes(data)
    with pytest.raises(DamagedLog, match=f"chunk at byte {chunk.offset}, after tick 1,"):
        LogReader(path)


def test_the_index_finds_the_chunk_of_a_tick_or_an_episode(path):
    write_log(path)
    log = LogReader(path)

    def list_ticks(chunk):
        return [tick.number for tick in log.iter_ticks(chunk, chunk + 1)]

    for tick in range(11):
        assert tick in list_ticks(log.find_tick_chunk(tick))
        assert tick in list_ticks(log.find_episode_chunk(0, tick))
        assert tick // 5 * 5 in list_ticks(log.find_episode_chunk(1, tick // 5))


def test_error_names_a_file_that_is_not_a_log(path):
    path.write_text("lane,tick\n0,1\n")
    with pytest.raises(BadInput, match=r"messages\.mcap is not a Memefield log"):
        LogReader(path)
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start(profile="ros2")
        writer.finish()
    with pytest.raises(BadInput, match=r"messages\.mcap is an MCAP file, but not a Memefield"):
        LogReader(path)


def test_error_names_a_newer_format(path, monkeypatch):
    monkeypatch.setattr("broker.message_log.writer.FORMAT", 99)
    write_log(path)
    with pytest.raises(BadInput, match=r"messages\.mcap has format 99"):
        LogReader(path)


@pytest.mark.parametrize("content", [7, (0, [("sent", 0, [])]), (0, [("sent", 0, [("act", 1)])])])
def test_invalid_journal_with_a_valid_checksum_raises_damaged_log(path, content):
    writer = LogWriter(path, np.zeros(1), None)
    writer.append(TICK, 0, content)
    writer.finish()
    (tick,) = LogReader(path).iter_ticks()
    assert tick.packed == msgpack.packb(content)
    with pytest.raises(DamagedLog, match="tick 0"):
        tick.decode_journal()
