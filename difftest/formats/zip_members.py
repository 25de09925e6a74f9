"""Opens a member of a zip archive so that a read unpacks no more than it asks for."""

from __future__ import annotations

import bz2
import contextlib
import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

# What zipfile raises on damaged, encrypted or oddly compressed content.
ZIP_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    RuntimeError,
    ValueError,
)
ZIP_MAGIC = b"PK\x03\x04"
_LZMA_HEADER = struct.Struct("<4xBI")  # after a version and a length: three settings in a byte, and a size


@contextlib.contextmanager
def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    """Give each read a size. The stream ends at the member's declared size, where its checksum is checked.

    zipfile itself unpacks bzip2 and LZMA without a bound, so that a read of 8 bytes may take gigabytes.
    """
    if member.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        with archive.open(member) as file:
            yield file
        return
    packed, plain = _as_stored(member, member.compress_size), _as_stored(member, member.file_size)
    plain.CRC = member.CRC
    with archive.open(packed) as file:
        unpacked: Any = bz2.BZ2File(file) if member.compress_type == zipfile.ZIP_BZIP2 else _lzma_file(file)
        with unpacked, zipfile.ZipExtFile(unpacked, "r", plain) as checked:
            yield checked  # type: ignore[misc]


def _as_stored(member: zipfile.ZipInfo, size: int) -> zipfile.ZipInfo:
    """Describes `size` bytes at the member's place, without compression or a checksum."""
    stored = zipfile.ZipInfo(member.orig_filename)
    stored.header_offset, stored.flag_bits = member.header_offset, member.flag_bits
    stored.compress_size = stored.file_size = size
    return stored


def _lzma_file(file: IO[bytes]) -> lzma.LZMAFile:
    settings, dictionary = _LZMA_HEADER.unpack(file.read(_LZMA_HEADER.size))
    options = {"lc": settings % 9, "lp": settings // 9 % 5, "pb": settings // 45, "dict_size": dictionary}
    return lzma.LZMAFile(file, format=lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, **options}])
