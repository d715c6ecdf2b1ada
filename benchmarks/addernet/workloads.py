"""The layers of ResNet-20 (c1 to c7) and of ResNet-18 and 50 (i1 to i7), and other workloads."""

from typing import NamedTuple

import torch


class Layer(NamedTuple):
    batch: int
    channels: int
    side: int
    filters: int
    kernel: int
    stride: int
    groups: int = 1
    dtype: torch.dtype = torch.float32


RESNET_LAYERS = {
    "c1": Layer(256, 16, 32, 16, 3, 1),
    "c2": Layer(256, 16, 32, 32, 3, 2),
    "c3": Layer(256, 32, 16, 32, 3, 1),
    "c4": Layer(256, 32, 16, 64, 3, 2),
    "c5": Layer(256, 64, 8, 64, 3, 1),
    "c6": Layer(256, 16, 32, 32, 1, 2),
    "c7": Layer(256, 32, 16, 64, 1, 2),
    "i1": Layer(32, 64, 56, 64, 3, 1),
    "i2": Layer(32, 64, 56, 128, 3, 2),
    "i3": Layer(32, 256, 14, 256, 3, 1),
    "i4": Layer(32, 512, 7, 512, 3, 1),
    "i5": Layer(32, 256, 56, 64, 1, 1),
    "i6": Layer(32, 256, 14, 1024, 1, 1),
    "i7": Layer(32, 512, 28, 1024, 1, 2),
}
SMALL_LAYERS = {
    "c3, N = 32": RESNET_LAYERS["c3"]._replace(batch=32),
    "tiny": Layer(2, 4, 8, 6, 3, 1),
    "i3, N = 4": RESNET_LAYERS["i3"]._replace(batch=4),
    "depthwise": Layer(8, 96, 28, 96, 3, 1, groups=96),
}
OTHER_LAYERS = {
    "depthwise, N = 32": Layer(32, 96, 56, 96, 3, 1, groups=96),
    "c3 in float64": RESNET_LAYERS["c3"]._replace(dtype=torch.float64),
}
LAYERS = RESNET_LAYERS | SMALL_LAYERS | OTHER_LAYERS


class Distances(NamedTuple):
    rows: int
    other_rows: int
    features: int


DISTANCES = {
    "cdist 512x14541x200": Distances(512, 14541, 200),  # a batch of TransE on FB15k-237
    "cdist 2048x4096x128": Distances(2048, 4096, 128),
}
