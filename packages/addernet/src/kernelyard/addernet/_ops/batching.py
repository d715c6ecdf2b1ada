"""What the batching rules share.

A rule runs all the members of a `vmap` in one call. For each tensor it gets the members' axis, or
None if they share the tensor.
"""

from torch import Tensor


def members_first(tensor: Tensor, axis: int | None, members: int) -> Tensor:
    """[members, ...], where a shared tensor is expanded."""
    return tensor.expand(members, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


def joined(tensor: Tensor, axis: int | None, members: int, along: int = 0) -> Tensor:
    """The members one after another, along an axis that each of them has."""
    return members_first(tensor, axis, members).movedim(0, along).flatten(along, along + 1)


def parted(tensor: Tensor, members: int, along: int = 0) -> Tensor:
    """Undoes `joined`, and leaves the members at the axis `along`."""
    return tensor.unflatten(along, (members, tensor.shape[along] // max(members, 1)))
