"""Errors, in the words of the interface that was called."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# The start of a message such as "colors, sh: expected..." or "dialect.max_alpha: expected...".
_LEADING_NAMES = re.compile(r"[\w.]+(, [\w.]+)*(?=[:\[])")


@contextmanager
def their_names(names: Mapping[str, str]) -> Iterator[None]:
    """Renames the arguments with which an error's message starts, by a map from ours to theirs."""
    try:
        yield
    except (IndexError, TypeError, ValueError) as error:
        ours = _LEADING_NAMES.match(str(error))
        if ours is None or not any(name in names for name in ours[0].split(", ")):
            raise
        theirs = ", ".join(names.get(name, name) for name in ours[0].split(", "))
        raise type(error)(theirs + str(error)[ours.end() :]) from None
