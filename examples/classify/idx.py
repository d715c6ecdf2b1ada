"""Images and labels in the IDX files that MNIST and Fashion-MNIST come as."""

import gzip
import math
import re
import zlib
from pathlib import Path

import torch
from torch import Tensor

MAX_BYTES = 2**31
_PIECE_BYTES = 2**24
_UNSIGNED_BYTE = 8  # IDX's code for the type of its values


def _read(path: Path, axes: int) -> Tensor:
    """Reads an IDX file of bytes with so many axes. It may be packed with gzip."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if file.read(4) != bytes([0, 0, _UNSIGNED_BYTE, axes]):
                raise ValueError(f"it is not an IDX file of bytes with {axes} axes")
            shape = [int.from_bytes(file.read(4), "big") for _ in range(axes)]
            size = math.prod(shape)
            if not 0 < size <= MAX_BYTES:
                raise ValueError(f"its shape is {shape}; expected 1 byte to 2 GiB")
            data = bytearray()  # read in pieces, since the header may claim far more than there is
            while piece := file.read(min(size - len(data), _PIECE_BYTES)):
                data += piece
        if len(data) < size:
            raise ValueError("it is cut off")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SystemExit(f"{path}: {error}") from None
    return torch.frombuffer(data, dtype=torch.uint8).view(shape)


def read_part(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    """The images [n, H, W] and labels [n] of "train" or "test", packed or not."""

    def find(kind: str) -> Path:
        prefix = "(test|t10k)" if part == "test" else part
        for path in sorted(folder.rglob("*")):
            named_so = re.search(rf"{prefix}.{kind}.idx", path.name.lower())
            if named_so and not path.name.startswith(".") and path.is_file():
                return path
        raise SystemExit(f"{folder}: it has no file like {part}-{kind}-idx*-ubyte")

    images, labels = _read(find("images"), axes=3), _read(find("labels"), axes=1)
    if len(images) != len(labels):
        raise SystemExit(f"{folder}: {len(images)} {part} images, but {len(labels)} labels")
    return images, labels
