"""Small files for the commands and the examples to read."""

import gzip

import numpy as np
import pytest
from PIL import Image


def idx(shape, values=b""):
    return bytes([0, 0, 8, len(shape)]) + b"".join(n.to_bytes(4, "big") for n in shape) + values


def stripes(folder):
    """Tall pictures that are bright on the left or on the right, under MNIST's two namings."""
    images = bytes(
        200 * (x // 10 == n % 2) for n in range(100) for _ in range(40) for x in range(20)
    )
    folder.mkdir(parents=True)
    for kind, data in [
        ("images-idx3", idx([100, 40, 20], images)),
        ("labels-idx1", idx([100], bytes([0, 1] * 50))),
    ]:
        (folder / f"train-{kind}-ubyte.GZ").write_bytes(gzip.compress(data))
        (folder / f"t10k-{kind.replace('-', '.')}-ubyte").write_bytes(data)
    return folder


def survey(path, seed):
    """Ground with roofs above it, far from the origin, in one of LAS's older point formats."""
    random = np.random.default_rng(seed)
    x, y = random.uniform(0, 12, (2, 1500))
    roof = (x > 4) & (x < 9)
    las = pytest.importorskip("laspy").create(point_format=1)
    las.header.scales, las.header.offsets = [0.01] * 3, [770_000, 6_277_000, 0]
    las.x, las.y, las.z = x + 770_500, y + 6_277_500, 20 + roof * (9 - abs(x - 6.5))
    las.classification, las.intensity = np.where(roof, 6, 2), 300 + 200 * roof
    las.write(path)
    return path


def pan(folder, count, height=24, width=32):
    """Writes a pan over a wall as `guide` and, in other colours that flicker, as `style`."""
    random = np.random.default_rng(0)
    wall = random.uniform(40, 210, (height, width + count, 6))
    for name, colours, flicker in [("guide", slice(3), 0), ("style", slice(3, 6), 20)]:
        (folder / name).mkdir(parents=True)
        for n in range(count):
            frame = wall[:, n : n + width, colours] + random.uniform(-flicker, flicker, 3)
            Image.fromarray(frame.astype(np.uint8)).save(folder / name / f"{n}.png")
    return folder / "guide", folder / "style"
