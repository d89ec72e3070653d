"""Fuzzing the frame decoder, and the ticket and checkpoint readers."""

import json
from contextlib import suppress

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker.errors import BadInput, Malformed
from broker.filesystem.storage import load_document, save_document
from broker.message import Frame, Message, decode_frame, encode_frame
from broker.network.server_keys import ServerKeys
from broker.network.ticket import Ticket
from broker.version import PROTOCOL
from tests.deploy import harness
from world.runs.run import Run

FRAME = encode_frame(
    Frame(1, 7, 0, "observe", [Message("act", "a-0", "world", 4, bytes(8))], {"a": [1]})
)
TICKET = ServerKeys.generate().replace_address("127.0.0.1:5555", None).create_ticket()
plain_values = st.recursive(
    st.none() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=41),
    lambda children: (
        st.lists(children, max_size=7) | st.dictionaries(st.text(max_size=3), children)
    ),
    max_leaves=8,
)
edits = st.lists(st.tuples(st.integers(0, 2**20), st.integers(0, 4), st.binary(max_size=6)))


def apply_edits(data, edits):
    for offset, deleted_length, inserted in edits:
        offset %= len(data) + 1
        data = data[:offset] + inserted + data[offset + deleted_length :]
    return data


def replace_field(fields, index, value):
    return [value if field_index == index else field for field_index, field in enumerate(fields)]


@settings(max_examples=400)
@given(
    st.binary()
    | edits.map(lambda edits: apply_edits(FRAME, edits))
    | st.builds(
        replace_field, st.just(msgpack.unpackb(FRAME)), st.integers(0, 6), plain_values
    ).map(msgpack.packb)
)
def test_any_bytes_decode_to_whole_rows_or_are_malformed(data):
    with suppress(Malformed):
        frame = decode_frame(data)
        assert isinstance(frame.cue, str)
        assert all(
            len(message.get_row_lanes()) * message.width == len(message.payload)
            for message in frame.messages
        )


@pytest.fixture
def ticket_file(tmp_path):
    TICKET.write(tmp_path / "good.json")
    return tmp_path / "good.json"


@settings(max_examples=200)
@given(
    edits, st.dictionaries(st.sampled_from(["format", "protocol", *Ticket._fields]), plain_values)
)
def test_any_ticket_is_usable_or_rejected(ticket_file, edits, changes):
    path = ticket_file.with_name("copy.json")
    changed = json.dumps(json.loads(ticket_file.read_bytes()) | changes).encode()
    for data in (apply_edits(ticket_file.read_bytes(), edits), changed):
        path.write_bytes(data)
        with suppress(BadInput):
            ticket = Ticket.read(path)
            assert ticket.endpoint.startswith("tcp://")
            assert [len(key.encode()) for key in ticket[1:]] == [40] * 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_ticket_that_a_windows_editor_saved_reads_the_same(ticket_file, encoding):
    ticket_file.write_text(ticket_file.read_text(), encoding, newline="\r\n")
    assert Ticket.read(ticket_file) == TICKET


def test_ticket_protocol_mismatch_names_both_versions(ticket_file):
    ticket_file.write_text(json.dumps(json.loads(ticket_file.read_text()) | {"protocol": 99}))
    with pytest.raises(BadInput, match=f"protocol 99, and this actor speaks protocol {PROTOCOL}"):
        Ticket.read(ticket_file)


@pytest.fixture(scope="module")
def interrupted_run(tmp_path_factory):
    """An interrupted run, and the bytes of its checkpoint."""
    run_directory = harness.create_run(
        tmp_path_factory.mktemp("interrupted"), harness.SMALL_SETTINGS
    )
    harness.interrupt_in_process(run_directory)
    return run_directory, run_directory.checkpoint.read_bytes()


@given(edits)
def test_corrupt_checkpoint_is_rejected_without_truncating_the_log(interrupted_run, edits):
    run_directory, valid_bytes = interrupted_run
    run_directory.checkpoint.write_bytes(valid_bytes)
    content, log_size = (
        load_document(run_directory.checkpoint, "checkpoint"),
        run_directory.log.stat().st_size,
    )
    run_directory.checkpoint.write_bytes(apply_edits(valid_bytes, edits))
    with suppress(BadInput):
        assert load_document(run_directory.checkpoint, "checkpoint") == content
        return
    with pytest.raises(BadInput, match="starts again at tick 0"):
        Run(run_directory)
    assert run_directory.log.stat().st_size == log_size


@given(st.sampled_from(["scenario", "spool", "log", "clock"]), plain_values)
def test_checkpoint_with_valid_checksum_and_invalid_content_is_rejected(
    interrupted_run, key, value
):
    run_directory, valid_bytes = interrupted_run
    run_directory.checkpoint.write_bytes(valid_bytes)
    content = load_document(run_directory.checkpoint, "checkpoint")
    save_document(run_directory.checkpoint, "checkpoint", content | {key: [value]})
    with pytest.raises(BadInput):
        Run(run_directory)
