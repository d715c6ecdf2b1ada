"""The rule for indices: a kernel skips a bad one and sets a flag, which is read now or later."""

import torch
from torch import Tensor

from .arguments import MAX_ROWS, dtype_name
from .native import Native


def as_int32(name: str, index: Tensor) -> Tensor:
    """Narrows an index tensor. What does not fit saturates, so that it stays out of range."""
    if index.dtype == torch.int32:
        return index
    if index.dtype == torch.int64:
        return index.clamp(-1, MAX_ROWS + 1).int()
    if index.dtype == torch.uint32:
        signed = index.view(torch.int32)
        return signed.masked_fill(signed < 0, MAX_ROWS + 1)
    raise TypeError(f"{name}: expected dtype int32, int64 or uint32, got {dtype_name(index)}")


def first_outside(name: str, index: Tensor, limit: int | tuple[int, ...]) -> str:
    """A message that names the first entry of `index` outside [0, limit)."""
    values = index.cpu().long()
    limits = values.new_tensor(limit).expand_as(values)
    for position in ((values < 0) | (values >= limits)).nonzero()[:1].tolist():
        at = tuple(position)
        return f"{name}{position} is {int(values[at])}, outside the range [0, {int(limits[at])})"
    return f"{name} holds a value out of range"


class IndexGuard:
    """Turns the bits of an index flag into errors.

    `names` are the plugin's index arguments, in the order of its C++ enum of flag bits.
    """

    def __init__(self, native: Native, *names: str) -> None:
        self._native = native
        self._names = names

    def error(
        self, bits: int, **arguments: tuple[Tensor, int | tuple[int, ...]] | str
    ) -> IndexError:
        """The error for a call that set `bits`. Each argument is (tensor, limit) or a message."""
        name = self._raised(bits)[0]
        fault = arguments[name]
        return IndexError(fault if isinstance(fault, str) else first_outside(name, *fault))

    def check_indices(self) -> None:
        """Raises IndexError if a call that put off its check has skipped a bad index.

        Calls with `check=False` and calls replayed from a CUDA graph put it off. This waits for
        each GPU that the plugin has used, and clears the record.
        """
        flags = self._native.take_deferred_flags().items()
        faults = [
            f"{' and '.join(self._raised(bits))} on {device}" for device, bits in flags if bits
        ]
        if faults:
            raise IndexError(f"an earlier call found values out of range in {', '.join(faults)}")

    def _raised(self, bits: int) -> list[str]:
        return [name for bit, name in enumerate(self._names) if bits >> bit & 1]
