"""Extracts a model that is stored as an array in C or C++ source, as TFLite Micro's are."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import ModelError

_IDENTIFIERS = (b"TFL3", b"CIR0", b"ET12", b"ORTM")
_CHUNK = 2**20  # bytes of text split at a time, which bounds the memory
_HEAD = 8  # how many leading values it takes to tell a model from other data
_LONGEST_DECLARATION = 400

_LITERAL_OR_COMMENT = re.compile(
    rb"""  "(?:[^"\\\n]++|\\.)*+"?
         | '(?:[^'\\\n]|\\.[0-9a-fA-F]{0,2})'
         | //[^\n]*
         | /\*.*?(?:\*/|\Z)""",
    re.VERBOSE | re.DOTALL,
)
# A string literal is replaced by its number between these marks, which no source holds.
_OPEN, _CLOSE = b"\x01", b"\x02"
_INITIALISER = re.compile(rb"\{([^{};\x01]*+)(?!\x01)(\}?)|\x01\d+\x02(?:\s*\x01\d+\x02)*+")
_DIRECTIVE = re.compile(rb"#[^\n]*")
# The escapes that C and Python read differently. A doubled backslash is matched to be stepped over.
_ODD_ESCAPE = re.compile(
    rb"""\\(?:\\|x(?![0-9a-fA-F]{2}(?![0-9a-fA-F]))[0-9a-fA-F]*|[4-7][0-7]{2}|[^xabfnrtv0-7'"])"""
)
_NUMBER = re.compile(rb"(?:\([\w ]+\)\s*)?([-+]?)\s*(0x[0-9a-f]+|0b[01]+|0[0-7]*|[1-9][0-9]{0,19})[ul]{0,3}")
_NAMED = re.compile(rb"(\w+)\s*\[\s*([^\]]*?)\s*\]|(\w+)\s*=?[\s{]*\Z")
_LENGTH = (
    rb"(%b_?(?i:len|length|size))(?:\s*=\s*|[ \t]+)"
    rb"(0[xX][0-9a-fA-F]{1,16}|[1-9]\d{0,18})[uUlL]*[ \t]*[;\n]"
)
_WIDTHS = ((rb"int64_t|long long", 8), (rb"int16_t|short", 2), (rb"int32_t|int", 4))


@dataclass(frozen=True)
class _Array:
    name: str = ""
    size: bytes = b""  # as written between the brackets
    width: int = 1  # bytes of an element
    values: bytes = b""  # the text between the braces
    strings: tuple[bytes, ...] = ()  # for an array written as strings: the literals, with their quotes
    is_closed: bool = True

    @property
    def label(self) -> str:
        return f"the array {self.name}".rstrip()


def is_model(data: bytes) -> bool:
    """Returns whether `data` has a model's identifier, after a root offset that cannot be text."""
    return data[4:8] in _IDENTIFIERS and data[3] < 0x09 and int.from_bytes(data[:4], "little") >= _HEAD


def has_model(text: bytes) -> bool:
    return any(map(_starts_as_model, _arrays(*_scanned(text))))


def model_in(text: bytes) -> bytes:
    code, strings = _scanned(text)
    models: dict[bytes, str] = {}
    for array in filter(_starts_as_model, _arrays(code, strings)):
        try:
            data = _decoded(array)
            _require_whole(array, data, code)
        except ModelError as error:
            raise ModelError(f"{array.label} {error}") from None
        models.setdefault(data, array.name or "one without a name")
    if len(models) > 1:
        names = ", ".join(list(models.values())[:5])
        raise ModelError(f"it holds {len(models)} models ({names}); give each a file of its own")
    if models:
        return next(iter(models))
    if declared := re.search(
        rb"\bextern\b[^;{}(=]{0,200}?\b(\w{1,100})\s*\[[^\]]{0,100}\][^;={]{0,200};", code
    ):
        raise ModelError(f"it only declares {declared[1].decode()}; name the source file that defines it")
    raise ModelError("no array in this source file holds a model: none has TFL3 or CIR0 at bytes 4 to 7")


def _scanned(text: bytes) -> tuple[bytes, list[bytes]]:
    """Splits C source into its code and its string literals.

    In the code, comments are removed and character literals become numbers.
    """
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's `xxd -i model > file`
        text = text.decode("utf-16", "replace").encode()
    text = text.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    strings: list[bytes] = []

    def replacement(match: re.Match[bytes]) -> bytes:
        found = match[0]
        if found.startswith(b'"'):
            strings.append(found)
            return b"%b%d%b" % (_OPEN, len(strings) - 1, _CLOSE)
        if found.startswith(b"'"):
            with contextlib.suppress(ModelError, ValueError):
                (value,) = _unescaped(found[1:-1])
                return b"%d" % value
            return b"?"
        return b" "

    return _LITERAL_OR_COMMENT.sub(replacement, text.replace(b"\\\n", b"").replace(_OPEN, b"?")), strings


def _arrays(code: bytes, strings: list[bytes]) -> Iterator[_Array]:
    if re.match(rb"\s*\d", code):  # a file of bare values, meant to be included between braces
        yield _Array(values=code)
    for match in _INITIALISER.finditer(code):
        if match[1] is not None and match[1].count(b",") < _HEAD - 1:
            continue
        before = _DIRECTIVE.sub(b"", code[max(0, match.start() - _LONGEST_DECLARATION) : match.start()])
        declaration = re.split(rb"[;}]", before)[-1]
        named = _NAMED.search(declaration)
        name, size = ((named[1] or named[3]).decode(), named[2] or b"") if named else ("", b"")
        if match[1] is None:
            literals = tuple(strings[int(number)] for number in re.findall(rb"\d+", match[0]))
            yield _Array(name, size, strings=literals)
        else:
            yield _Array(name, size, _width(declaration), match[1], is_closed=bool(match[2]))


def _width(declaration: bytes) -> int:
    types = re.sub(rb"\([^()]*\)", b"", declaration)  # ignore the type in `alignas(uint64_t)`
    return next((width for names, width in _WIDTHS if re.search(rb"\bu?(?:%b)\b" % names, types)), 1)


def _starts_as_model(array: _Array) -> bool:
    try:
        if array.strings:
            return is_model(
                b"".join(_unescaped(item[1:].removesuffix(b'"')) for item in array.strings[:_HEAD])
            )
        first = _DIRECTIVE.sub(b"", array.values[:_CHUNK]).split(b",", _HEAD)[:_HEAD]
        return is_model(b"".join(map(_Elements(array.width).__getitem__, first)))
    except ModelError:
        return False


def _decoded(array: _Array) -> bytes:
    if not array.is_closed or not all(len(item) > 1 and item.endswith(b'"') for item in array.strings):
        raise ModelError("is never closed; the file may be cut short")
    if array.strings:
        return b"".join(_unescaped(item[1:-1]) for item in array.strings)
    text = array.values.rstrip().removesuffix(b",")
    if b"#" in text:
        raise ModelError("has a preprocessor line among its values; run it through the preprocessor first")
    elements, data, start = _Elements(array.width), bytearray(), 0
    while start <= len(text):
        end = text.find(b",", start + _CHUNK)
        end = len(text) if end < 0 else end
        data += b"".join(map(elements.__getitem__, text[start:end].split(b",")))
        start = end + 1
    return bytes(data)


class _Elements(dict[bytes, bytes]):
    """Caches the bytes for each spelling of a value. Millions of values have a few hundred spellings."""

    def __init__(self, width: int) -> None:
        self._width = width

    def __missing__(self, text: bytes) -> bytes:
        shown = repr(text.strip()[:40].decode("utf-8", "replace"))
        number = _NUMBER.fullmatch(text.strip().lower())
        if number is None:
            raise ModelError(f"holds {shown}, which is no whole number")
        value = int(number[1] + number[2], 8 if number[2].startswith(b"0") and number[2].isdigit() else 0)
        limit = 256**self._width
        if not -limit // 2 <= value < limit:
            raise ModelError(f"holds {shown}, which does not fit its {8 * self._width}-bit elements")
        self[text] = (value % limit).to_bytes(self._width, "little")
        return self[text]


def _unescaped(literal: bytes) -> bytes:
    try:
        return _ODD_ESCAPE.sub(_plain_escape, literal).decode("unicode_escape").encode("latin-1")
    except UnicodeError:
        raise ModelError("has a string that ends inside an escape") from None


def _plain_escape(match: re.Match[bytes]) -> bytes:
    escape = match[0]
    if escape == b"\\\\":
        return escape
    if escape == b"\\?":
        return b"\\077"
    if escape.startswith(b"\\x") and len(escape) > 2 and int(escape[2:], 16) < 256:
        return b"\\x%02x" % int(escape[2:], 16)
    raise ModelError(f"holds the escape {escape[:20].decode('ascii', 'replace')!r}, which is no byte")


def _require_whole(array: _Array, data: bytes, code: bytes) -> None:
    """Raises ModelError if the array's declared length disagrees with its content.

    That means that lines were lost, or that the firmware copies the wrong amount.
    """
    count = len(data) // array.width
    if array.size.isdigit() and len(array.size) < 19 and int(array.size) not in _sizes(array, count):
        raise ModelError(f"is declared with {int(array.size)} elements, but holds {count}")
    if not array.name:
        return
    for match in re.finditer(_LENGTH % re.escape(array.name.encode()), code):
        if re.match(rb"\w", code[max(0, match.start() - 1) : match.start()]):
            continue
        length = int(match[2], 0)
        is_padded = 0 <= len(data) - length < 64 and not any(data[length:])
        if length not in _sizes(array, count) and not is_padded:
            raise ModelError(f"holds {len(data)} bytes, but {match[1].decode()} says {length}")


def _sizes(array: _Array, count: int) -> tuple[int, ...]:
    return (count, count + 1) if array.strings else (count,)  # a string ends with a zero byte
