"""Telling a user's mistake from a bug of ours, and putting either in one line."""

import dis
import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

_PLUGIN = __name__.rpartition("._runtime.")[0]
# What a RuntimeError says when memory runs out: in torch's allocator, C++, CUDA or a new thread.
_OUT_OF_MEMORY = ("can't allocate memory", "bad_alloc", "out of memory", "can't start new thread")


def causes_of(error: BaseException) -> Iterator[BaseException]:
    """The error, and each one that it was raised in answer to, even by `raise ... from None`."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        yield cause
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a lack of memory, on the host or a GPU, led to this error."""
    return any(
        isinstance(cause, (MemoryError, torch.cuda.OutOfMemoryError))
        or (isinstance(cause, OSError) and cause.errno == errno.ENOMEM)
        or (isinstance(cause, RuntimeError) and any(sign in str(cause) for sign in _OUT_OF_MEMORY))
        for cause in causes_of(error)
    )


def _is_deliberate(error: BaseException) -> bool:
    """Whether one of this plugin's checks raised the error.

    A slip such as `[][0]`, or a library that we call wrongly, raises the same types as a check.
    So the place decides: a `raise` statement of ours, or a call of the compiled module in `_ops`.
    """
    place = error.__traceback__
    while place and place.tb_next:
        place = place.tb_next
    module = place.tb_frame.f_globals.get("__name__", "") if place else ""
    if not place or not module.startswith(f"{_PLUGIN}."):
        return False
    instruction = dis.opname[place.tb_frame.f_code.co_code[place.tb_lasti]]
    return instruction == "RAISE_VARARGS" or ("._ops." in module and "CALL" in instruction)


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Puts `place`, such as a file, in front of the message of a check that fails in the block.

    Any other ValueError is a bug of ours, and passes as it is.
    """
    try:
        yield
    except ValueError as error:
        if not _is_deliberate(error):
            raise
        raise ValueError(f"{place}: {error}") from None


def describe(error: Exception, *, files: list[Path], extra: str, less_memory: str) -> str:
    """One line for the user.

    Args:
        files: those on the command line.
        extra: the plugin's extra that installs the job's libraries.
        less_memory: what to try when memory runs out, such as "a smaller --window".
    """
    if is_out_of_memory(error):
        return f"{', '.join(map(str, dict.fromkeys(files)))}: out of memory; try {less_memory}"
    if isinstance(error, ModuleNotFoundError) and not (error.name or "").startswith(_PLUGIN):
        return f"it needs {error.name}; install the package with its extra [{extra}]"
    if isinstance(error, OSError):
        reason = str(error.strerror or error)
        return f"{error.filename}: {reason}" if error.filename else reason
    if isinstance(error, (ValueError, IndexError, ImportError)) and _is_deliberate(error):
        return str(error)
    summary = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
    return f"internal error ({summary}). Please report it, with what --traceback shows"
