"""glTF on disk: a JSON document, and the buffers that its accessors read.

A `.glb` holds the document and one buffer as two chunks. A `.gltf` is the document alone, whose
buffers are files beside it, or text inside it.
"""

import base64
import io
import json
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

import numpy as np
import torch
from torch import Tensor

from .documents import Document, entry, parse, whole_number
from .source import Source

GLB_MAGIC = b"glTF"
FLOAT = 5126
TYPE_NAMES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}  # by their numbers of components
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", FLOAT: "<f4"}
_MAX_STRIDE = 252
_GLB_HEADER = struct.Struct("<4sII")  # the mark, the version and the file's length
_CHUNK_HEADER = struct.Struct("<I4s")  # a length and a tag
_JSON_TAG, _BINARY_TAG = b"JSON", b"BIN\0"
_MAX_GLB_BYTES = 2**32 - 1
_MAX_JSON_BYTES = 2**30  # with any buffers that are inside it
_EMBEDDED = "data:application/octet-stream;base64,"
# A string of base64 that is long enough to be worth leaving in the file. JSON may also escape its
# slashes, and such a string is parsed with the rest.
_LONG_DATA = re.compile(rb'"data:[\w/+.-]{0,100};base64,([A-Za-z0-9+/]{1024,}={0,2})"')
_BASE64_RUN = 2**22  # characters that are decoded at a time


class _Span(NamedTuple):
    """A run of a file's bytes."""

    file: BinaryIO
    start: int
    length: int

    def part(self, what: str, start: int, length: int) -> "_Span":
        if start + length > self.length:
            raise ValueError(f"cut off: {what} needs {start + length} bytes, of {self.length}")
        return _Span(self.file, self.start + start, length)

    def read(self) -> bytes:
        self.file.seek(self.start)
        return self.file.read(self.length)


class Accessor(NamedTuple):
    """Rows of numbers in a buffer, which is known to hold them all."""

    span: _Span
    rows: int
    width: int
    component: np.dtype[Any]
    stride: int
    normalized: bool

    def read(self, rows: slice) -> Tensor:
        """[rows, width] float32, for a run of at least one row."""
        count, size = rows.stop - rows.start, self.component.itemsize
        length = (count - 1) * self.stride + self.width * size
        content = self.span.part("an accessor", rows.start * self.stride, length).read()
        values = np.ndarray((count, self.width), self.component, content, 0, (self.stride, size))
        floats = torch.from_numpy(values.astype(np.float32))
        if self.normalized and self.component.kind != "f":
            return (floats / np.iinfo(self.component).max).clamp(min=-1)
        return floats


def _glb_chunks(whole: _Span) -> tuple[_Span, _Span | None]:
    """The document, and the buffer if there is one."""
    _, version, length = _GLB_HEADER.unpack(whole.part("its header", 0, _GLB_HEADER.size).read())
    if version != 2:
        raise ValueError(f"expected glTF version 2, got {version}")
    whole = whole.part("the file", 0, length)

    def chunk(start: int) -> tuple[bytes, _Span]:
        size, tag = _CHUNK_HEADER.unpack(whole.part("a chunk", start, _CHUNK_HEADER.size).read())
        return tag, whole.part("a chunk", start + _CHUNK_HEADER.size, size)

    tag, text = chunk(_GLB_HEADER.size)
    if tag != _JSON_TAG:
        raise ValueError(f"damaged: its first chunk is {tag!r}, not JSON")
    if (end := text.start + text.length) == length:
        return text, None
    tag, binary = chunk(end)
    return text, binary if tag == _BINARY_TAG else None


def _without_long_data(span: _Span) -> tuple[bytes, dict[str, _Span]]:
    """A document's text with a short URI for each long buffer, and the base64 that each stands for.

    Parsing would hold a buffer three times over: as bytes, as text, and as a value.
    """
    left_out: dict[str, _Span] = {}

    def shortened(match: re.Match[bytes]) -> bytes:
        start, end = match.span(1)
        uri = f"data:,the base64 at {start}"
        left_out[uri] = span.part("a buffer", start, end - start)
        return f'"{uri}"'.encode()

    return _LONG_DATA.sub(shortened, span.read()), left_out


def _runs_of(span: _Span) -> Iterator[bytes]:
    for start in range(0, span.length, _BASE64_RUN):
        yield span.part("a buffer", start, min(_BASE64_RUN, span.length - start)).read()


def _decoded(runs: Iterable[bytes | str]) -> _Span:
    content = io.BytesIO()
    try:
        for run in runs:
            if len(run) % 4:  # Python 3.10 would decode it, with every later byte shifted
                raise ValueError("its length is not a multiple of four")
            content.write(base64.b64decode(run, validate=True))
    except ValueError as error:
        raise ValueError(f"a buffer's base64 is damaged: {error}") from None
    return _Span(content, 0, content.tell())


class Asset:
    """An open glTF file of either kind. Files that it opens are closed with `opened`.

    Attributes:
        stored_bytes: the size of the file, and of the others that have been needed so far.
    """

    def __init__(self, source: Source, opened: ExitStack) -> None:
        self._source, self._opened = source, opened
        self._buffers: dict[int, _Span] = {}
        self._files: dict[tuple[int, int], _Span] = {}
        self.stored_bytes = source.size
        whole = _Span(source.file, 0, source.size)
        is_binary = source.start.startswith(GLB_MAGIC)
        text, self._binary_chunk = _glb_chunks(whole) if is_binary else (whole, None)
        if text.length > _MAX_JSON_BYTES:
            raise ValueError("its JSON is larger than the limit of 1 GiB")
        short_text, self._long_data = _without_long_data(text)
        self.document = parse(short_text)

    def item(self, collection: str, number: object) -> Document:
        """One of the objects in a list at the document's top, such as "nodes"."""
        items = entry(self.document, collection, list, [])
        if type(number) is not int or not 0 <= number < len(items):
            raise ValueError(f"{collection}: it has {len(items)}, and none is {number!r:.40}")
        return entry({collection: items[number]}, collection, dict)

    def accessor(self, number: object, width: int) -> Accessor:
        accessor = self.item("accessors", number)
        if "sparse" in accessor or "bufferView" not in accessor:
            raise ValueError("its values are sparse or compressed, and such are not read")
        if (kind := entry(accessor, "type", str)) != TYPE_NAMES[width]:
            raise ValueError(f"expected the type {TYPE_NAMES[width]}, got {kind!r:.40}")
        if (code := whole_number(accessor, "componentType")) not in _COMPONENTS:
            raise ValueError(f"componentType: expected floats, bytes or shorts, got {code}")
        component = np.dtype(_COMPONENTS[code])
        rows, size = whole_number(accessor, "count", least=1), width * component.itemsize
        view = self.item("bufferViews", accessor["bufferView"])
        stride = whole_number(view, "byteStride", least=size, most=_MAX_STRIDE, default=size)
        span = self._buffer(whole_number(view, "buffer")).part(
            "a buffer view",
            start=whole_number(view, "byteOffset", default=0),
            length=whole_number(view, "byteLength"),
        )
        span = span.part(
            "an accessor",
            start=whole_number(accessor, "byteOffset", default=0),
            length=(rows - 1) * stride + size,
        )
        normalized = entry(accessor, "normalized", bool, False)
        return Accessor(span, rows, width, component, stride, normalized)

    def _buffer(self, number: int) -> _Span:
        if number not in self._buffers:
            buffer = self.item("buffers", number)
            if "uri" not in buffer and number == 0 and self._binary_chunk:
                self._buffers[number] = self._binary_chunk
            else:
                self._buffers[number] = self._behind(entry(buffer, "uri", str))
                del buffer["uri"]  # it may be most of the memory in use
        return self._buffers[number]

    def _behind(self, uri: str) -> _Span:
        if text := self._long_data.pop(uri, None):  # once, however many buffers name it
            return _decoded(_runs_of(text))
        if uri.startswith("data:"):
            return _decoded([uri.partition(";base64,")[2]])
        path = self._source.companion(unquote(uri))
        status = path.stat()
        if (identity := (status.st_dev, status.st_ino)) not in self._files:
            file = self._opened.enter_context(path.open("rb"))
            self._files[identity] = _Span(file, 0, status.st_size)
            self.stored_bytes += status.st_size
        return self._files[identity]


def write_glb(file: BinaryIO, document: Document, length: int, buffer: Iterable[bytes]) -> None:
    """Writes a document with its one buffer, which comes in parts and has `length` bytes."""
    buffers = {"buffers": [{"byteLength": length}]} if length else {}
    text = json.dumps(document | buffers).encode()
    text += b" " * (-len(text) % 4)
    chunks = [(_JSON_TAG, len(text)), *([(_BINARY_TAG, length)] if length else [])]
    total = _GLB_HEADER.size + sum(_CHUNK_HEADER.size + size for _, size in chunks)
    if total > _MAX_GLB_BYTES:
        raise ValueError(f"a .glb holds 4 GiB, but this scene needs {total} bytes")
    file.write(_GLB_HEADER.pack(GLB_MAGIC, 2, total))
    file.write(_CHUNK_HEADER.pack(len(text), _JSON_TAG) + text)
    if length:
        file.write(_CHUNK_HEADER.pack(length, _BINARY_TAG))
        file.writelines(buffer)


def write_text(file: BinaryIO, document: Document, length: int, buffer: Iterable[bytes]) -> None:
    """As `write_glb`, with the buffer inside the JSON, so that the scene is still one file."""
    buffers = {"buffers": [{"byteLength": length, "uri": _EMBEDDED}]} if length else {}
    text = json.dumps(document | buffers).encode()
    if len(text) + 4 * (length + 2) // 3 > _MAX_JSON_BYTES:
        raise ValueError("a .gltf of this scene would pass the limit of 1 GiB; write a .glb")
    before, prefix, after = text.rpartition(_EMBEDDED.encode())
    file.write(before + prefix)
    left_over = b""  # base64 takes three bytes at a time
    for part in buffer:
        pending = left_over + part
        whole = len(pending) - len(pending) % 3
        file.write(base64.b64encode(pending[:whole]))
        left_over = pending[whole:]
    file.write(base64.b64encode(left_over) + after)
