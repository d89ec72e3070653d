"""Atomic file writes and checksummed documents. Nothing is ever unpickled."""

import hashlib
import io
import os
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgpack
import numpy as np

from broker.errors import BadInput, DiskFull, RunFailed, check_format, translate_disk_full
from broker.version import FORMAT

_BLOCK_BYTES = 2**20
_ARRAY_OF_FOUR, _BIN_32 = b"\x94", b"\xc6"  # msgpack type markers
# File times are coarse, so a file that is younger than this may change again and keep its time.
_TIME_RESOLUTION_SECONDS = 2
_digests: dict[tuple[int, ...], str] = {}  # by device, inode, size and times


@contextmanager
def replace_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block succeeds.

    If `durable`, the file is synced to disk first, so that a power failure cannot leave it empty.
    """
    temporary_path = path.with_name(f".{path.name}.part")
    try:
        with translate_disk_full(path):
            yield temporary_path
            if durable:
                _sync_path(temporary_path)
            temporary_path.replace(path)
        if durable:
            with suppress(OSError):  # some file systems cannot sync a directory
                _sync_path(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def replace_files(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose files move to `directory` if the block succeeds."""
    make_directory(directory)
    with (
        translate_disk_full(directory),
        TemporaryDirectory(prefix=".", dir=directory) as temporary_name,
    ):
        yield Path(temporary_name)
        for path in sorted(Path(temporary_name).iterdir()):
            path.replace(directory / path.name)


def make_directory(path: Path) -> None:
    """Make `path` and its parents, unless they exist. Raises DiskFull or BadInput."""
    try:
        with translate_disk_full(path):
            path.mkdir(parents=True, exist_ok=True)
    except DiskFull:
        raise
    except OSError as error:
        raise BadInput(f"cannot create {error.filename}: {error.strerror}") from None


def compute_sha256(path: Path) -> str:
    """Return the file's SHA-256 in hex. An unchanged file is hashed once in a process."""
    status, start_time = path.stat(), time.time()
    key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if key in _digests:
        return _digests[key]
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if start_time - status.st_ctime > _TIME_RESOLUTION_SECONDS:
        _digests[key] = digest
    return digest


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_same_file(path: Path, status: os.stat_result) -> bool:
    """Return whether `path` still leads to the file or directory that has `status`."""
    try:
        return os.path.samestat(path.stat(), status)
    except FileNotFoundError, NotADirectoryError:
        return False


def has_prefix_checksum(path: Path, size: int, checksum: int) -> bool:
    """Return whether `path` exists, and its first `size` bytes have the CRC-32 `checksum`."""
    actual_checksum = 0
    with suppress(FileNotFoundError), path.open("rb") as file:
        while block := file.read(min(size, _BLOCK_BYTES)):
            actual_checksum, size = zlib.crc32(block, actual_checksum), size - len(block)
    return (size, actual_checksum) == (0, checksum)


def has_size_and_checksum(path: Path, size: int, checksum: int) -> bool:
    """Return whether the file has exactly `size` bytes, with the CRC-32 `checksum`."""
    return (
        path.exists() and path.stat().st_size == size and has_prefix_checksum(path, size, checksum)
    )


def save_document(path: Path, kind: str, content: Any, mode: int = 0o666) -> None:
    """Write [kind, format, CRC-32, msgpack content], with one copy of the content in memory."""
    packer = msgpack.Packer(autoreset=False)
    try:
        packer.pack(content)
        packed = packer.getbuffer()
        size = len(packed).to_bytes(4)
    except ValueError, OverflowError:
        raise RunFailed(f"{path} would exceed the maximum document size of 4 GiB") from None
    header = map(msgpack.packb, (f"memefield {kind}", FORMAT, zlib.crc32(packed)))
    opener = partial(os.open, mode=mode)
    with (
        replace_atomically(path) as temporary_path,
        open(temporary_path, "wb", opener=opener) as file,
    ):
        file.writelines([_ARRAY_OF_FOUR, *header, _BIN_32, size, packed])


def load_document(path: Path, kind: str) -> Any:
    return load_with_format(path, kind)[0]


def load_with_format(path: Path, kind: str) -> tuple[Any, int]:
    """Return the content and format version of a document of `kind`. Raises BadInput."""
    try:
        name, version, checksum, packed = msgpack.unpackb(path.read_bytes())
        is_intact = name == f"memefield {kind}" and zlib.crc32(packed) == checksum
        content = msgpack.unpackb(packed, use_list=False) if is_intact else None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except ValueError, TypeError:
        is_intact = False
    if not is_intact:
        raise BadInput(f"{path} is damaged, or is not a Memefield {kind} file")
    return content, check_format(version, path)


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack_arrays(packed: bytes) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(packed), allow_pickle=False))


def copy_arrays(sources: Mapping[str, np.ndarray], destinations: Mapping[str, np.ndarray]) -> None:
    """Overwrite each array in `destinations` with the array of the same name in `sources`."""
    for name, array in destinations.items():
        np.copyto(array, sources[name], casting="no")
