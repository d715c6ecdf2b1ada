"""Images and labels in the IDX files that MNIST and Fashion-MNIST come as."""

import gzip
import math
import re
import zlib
from pathlib import Path

import torch
from torch import Tensor

MAX_BYTES, _PIECE = 2**31, 2**24


def _read(path: Path, axes: int) -> Tensor:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if file.read(4) != bytes([0, 0, 8, axes]):
                raise ValueError(f"it is not an IDX file of bytes with {axes} axes")
            shape = [int.from_bytes(file.read(4), "big") for _ in range(axes)]
            if not 0 < math.prod(shape) <= MAX_BYTES:
                raise ValueError(f"its shape is {shape}; expected 1 byte to 2 GiB")
            data = bytearray()  # in pieces, since the header may lie
            while piece := file.read(min(math.prod(shape) - len(data), _PIECE)):
                data += piece
        if len(data) < math.prod(shape):
            raise ValueError("it is cut off")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SystemExit(f"{path}: {error}") from None
    return torch.frombuffer(data, dtype=torch.uint8).view(shape)


def read_part(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    """The images [n, H, W] and labels [n] of "train" or "test", packed or not."""

    def find(kind: str) -> Path:
        pattern = rf"{'(test|t10k)' if part == 'test' else part}.{kind}.idx"
        for path in sorted(folder.rglob("*")):
            if re.search(pattern, path.name.lower()) and path.name[0] != "." and path.is_file():
                return path
        raise SystemExit(f"{folder}: it has no file like {part}-{kind}-idx*-ubyte")

    images, labels = _read(find("images"), 3), _read(find("labels"), 1)
    if len(images) != len(labels):
        raise SystemExit(f"{folder}: {len(images)} {part} images, but {len(labels)} labels")
    return images, labels
