import zlib

import msgpack
import pytest

from broker.filesystem.storage import load_document, save_document
from broker.version import FORMAT


@pytest.mark.parametrize("size", [0, 300, 70_000])
def test_a_document_is_plain_msgpack_and_reads_back(tmp_path, size):
    path, content = tmp_path / "document", {"state": b"x" * size}
    save_document(path, "checkpoint", content)
    packed = msgpack.packb(content)
    expected = ["memefield checkpoint", FORMAT, zlib.crc32(packed), packed]
    assert msgpack.unpackb(path.read_bytes()) == expected
    assert load_document(path, "checkpoint") == content
