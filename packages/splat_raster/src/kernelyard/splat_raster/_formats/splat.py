"""The `.splat` of web viewers: 32 bytes a Gaussian, with no header and no harmonics."""

from typing import BinaryIO

import numpy as np
import torch

from . import packing, stored
from .source import Source
from .stored import Stored

_ROW = np.dtype([("means", "<f4", 3), ("scales", "<f4", 3), ("rgba", "u1", 4), ("quats", "u1", 4)])
_SAMPLE_ROWS = 2**16
_UNIT_TOLERANCE = 0.03  # of the length of a quaternion in bytes


def read(source: Source) -> Stored:
    file = source.file
    count, spare = divmod(source.size, _ROW.itemsize)
    if spare:
        raise ValueError(f"cut off, or not a .splat: {spare} bytes follow {count} rows of 32")
    stored.require_count(count)
    # With no header, only its unit quaternions tell it from any other file. Half must be so.
    sample = np.frombuffer(file.read(_SAMPLE_ROWS * _ROW.itemsize), _ROW)["quats"] / 128 - 1
    of_unit_length = abs(np.linalg.norm(sample, axis=1) - 1) < _UNIT_TOLERANCE
    if 2 * of_unit_length.sum() < len(sample):
        raise ValueError("not a .splat: its rotations are not of unit length")
    file.seek(0)
    rows = np.frombuffer(file.read(), _ROW, count)
    means, scales, rgba, quats = (
        torch.tensor(rows[n].astype("f4"), device="cpu") for n in _ROW.names or ()
    )
    return Stored(
        means,
        (quats - 128) / 128,
        scales.abs().log().clamp(min=stored.LEAST_LOG_SCALE),
        stored.as_logits(rgba[:, 3] / 255),
        stored.as_dc(rgba[:, :3] / 255),
    )


def write(file: BinaryIO, scene: Stored) -> None:
    """Writes the Gaussians by falling volume times opacity, for viewers that draw as they load."""
    scene = scene.for_quantising(degree=0)
    log_weights = scene.scales.sum(1) + torch.nn.functional.logsigmoid(scene.opacities)
    for block in scene.blocks(log_weights.argsort(descending=True, stable=True)):
        rgba = torch.cat([stored.as_rgb(block.sh), block.opacities.sigmoid()[:, None]], 1)
        rows = np.empty(len(rgba), _ROW)
        rows["means"], rows["scales"] = block.means.numpy(), block.scales.exp().numpy()
        rows["rgba"] = packing.as_bytes(255 * rgba).numpy()
        rows["quats"] = packing.as_bytes(128 * block.quats + 128).numpy()
        file.write(rows.tobytes())
