"""Lets plain `torch.load` open a plugin's value classes."""

import torch


def allow_loading(*classes: type, module: str | None = None) -> None:
    """Puts classes on the allow-list of `torch.load(weights_only=True)`, the default from 2.6 on.

    A file can then make an instance with any attributes. So a class must only hold data: it has no
    effect when it is made or dropped, and the kernels check whatever they read from it.

    Args:
        module: the module that files name, if that is one which the classes have since left.
    """
    if torch.__version__ < "2.6":  # the allow-list takes no pairs
        return
    # A pair is an entry of its own, which outlasts a user's `with safe_globals([cls])`.
    pairs = [(cls, f"{module or cls.__module__}.{cls.__qualname__}") for cls in classes]
    torch.serialization.add_safe_globals([*pairs])
