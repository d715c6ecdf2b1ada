"""Errors, in the words of the interface that was called."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def their_names(names: Mapping[str, str]) -> Iterator[None]:
    """An error starts with the names of its arguments. This translates them."""
    try:
        yield
    except (IndexError, TypeError, ValueError) as error:
        ours = re.match(r"[\w.]+(, [\w.]+)*(?=[:\[])", str(error))
        if ours is None or not any(name in names for name in ours[0].split(", ")):
            raise
        theirs = ", ".join(names.get(name, name) for name in ours[0].split(", "))
        raise type(error)(theirs + str(error)[ours.end() :]) from None
