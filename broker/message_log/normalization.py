"""Rewrites a log that another MCAP writer has copied into the record layout of LogWriter.

Such a copy has the same messages in different records, which LogReader cannot read directly.
"""

from contextlib import closing
from pathlib import Path

import msgpack
import numpy as np
from mcap import records
from mcap.stream_reader import StreamReader

from broker.errors import BadInput
from broker.message_log.writer import INDEX, PROFILE, RUN, TOPICS, LogWriter

_CHANNELS_BY_TOPIC = {topic: channel_id for channel_id, topic in TOPICS.items()}


def normalize_log(source: Path, target: Path) -> int:
    """Rewrite the log `source` to `target`, and return its format.

    Raises BadInput, or mcap's exceptions for a damaged file.
    """
    channels: dict[int, int | None] = {}
    header, last_channel, version = None, None, None
    with source.open("rb") as file, closing(LogWriter(target, np.zeros(0), None)) as writer:
        reader = StreamReader(file, validate_crcs=True, record_size_limit=source.stat().st_size)
        for record in reader.records:
            if isinstance(record, records.Metadata) and record.name == PROFILE:
                version = int(record.metadata["format"])
            elif isinstance(record, records.Channel):
                channels[record.id] = _CHANNELS_BY_TOPIC.get(record.topic)
            elif isinstance(record, records.Message) and (channel := channels[record.channel_id]):
                header = msgpack.unpackb(record.data) if channel == RUN else header
                writer.add_encoded(last_channel := channel, record.log_time, record.data)
        if not isinstance(header, dict):
            raise BadInput(f"{source} is an MCAP file, but not a Memefield log")
        if last_channel != INDEX:
            raise BadInput(
                f"{source} is a copy of a log without its index messages; use the original"
            )
        writer.finish()
    # mcap's reader finds no metadata to copy in a log of format 1, whose header has no "code".
    return version if version is not None else 2 if "code" in header else 1
