"""Splits a large frame into fragments, which the protocol calls pieces, and reassembles it.

ZeroMQ's heartbeat counts only complete messages as activity, so a long transfer over a slow link
would time out. Fragments also carry frames that exceed the size limit of a ZeroMQ message.
"""

from collections.abc import Iterator

from broker.errors import Malformed
from broker.message import SETUP_TICK, Frame, encode_frame

PIECE = "piece"
PIECE_BYTES = 2**17
_MAX_ASSEMBLED_BYTES = 2**32  # msgpack's limit for a byte string, such as a seat's state


def split_frame(data: bytes) -> Iterator[bytes]:
    """Yield the encoded PIECE frames that carry the encoded frame `data`."""
    view = memoryview(data)
    for start in range(0, len(data), PIECE_BYTES):
        body = len(data), view[start : start + PIECE_BYTES]
        yield encode_frame(Frame(0, SETUP_TICK, -1, PIECE, (), body))


class FrameAssembler:
    """Reassembles a frame from the pieces that one peer sends."""

    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, piece: Frame) -> bytes | None:
        """Return the encoded frame if `piece` completes it, or else None. Raises Malformed."""
        match piece.body:
            case (int(total_size), bytes(part)) if (
                part and len(self._data) + len(part) <= total_size
            ):
                if total_size > _MAX_ASSEMBLED_BYTES:
                    raise Malformed(
                        f"began a frame of {total_size:,} bytes, which is over the limit of "
                        f"{_MAX_ASSEMBLED_BYTES:,}"
                    )
            case _:
                raise Malformed("sent a piece that is not [total size, next bytes of the frame]")
        self._data += part
        if len(self._data) < total_size:
            return None
        frame_data, self._data = bytes(self._data), bytearray()
        return frame_data
