"""The bytes, bit fields and short quaternions that the quantised formats share."""

import torch
from torch import Tensor


def as_bytes(values: Tensor) -> Tensor:
    return values.round().clamp(0, 255).byte()


def three_smallest(quats: Tensor) -> tuple[Tensor, Tensor]:
    """Encodes unit quaternions as the index of the largest component, and the other three.

    A quaternion and its negative are one rotation, so the largest is made positive.
    """
    largest = quats.abs().argmax(1, keepdim=True)
    positive = quats * quats.gather(1, largest).sign()
    return largest[:, 0], positive[torch.arange(4, device="cpu") != largest].view(-1, 3)


def with_largest(largest: Tensor, smallest: Tensor) -> Tensor:
    """Undoes `three_smallest`: the omitted component is what makes the length 1."""
    omitted = torch.arange(4, device="cpu") == largest[:, None]
    quats = smallest.new_empty(len(smallest), 4)
    quats[omitted] = (1 - smallest.square().sum(1)).clamp(min=0).sqrt()
    quats[~omitted] = smallest.flatten()
    return quats


def _shifts(bits: tuple[int, ...]) -> Tensor:
    return torch.tensor([sum(bits[i + 1 :]) for i in range(len(bits))], device="cpu")


def unpacked(words: Tensor, *bits: int) -> Tensor:
    """Splits words [N] into fields [N, F] of these widths. The last field is the lowest bits."""
    return words[:, None] >> _shifts(bits) & torch.tensor([2**n - 1 for n in bits], device="cpu")


def packed(fields: Tensor, *bits: int) -> Tensor:
    """Undoes `unpacked`."""
    return (fields.long() << _shifts(bits)).sum(1)
