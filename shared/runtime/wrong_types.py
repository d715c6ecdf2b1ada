"""Names an argument of the wrong type after a call has failed, from the function's annotations.

This is for drop-ins, references and constructors. They hand their arguments on under other names or
to torch, and take whatever happens to work there, so they cannot refuse a type in advance.
"""

import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.cuda import OutOfMemoryError

from .arguments import TypeAndValueError

P = ParamSpec("P")
T = TypeVar("T")

_WORDS = {
    Tensor: "a torch.Tensor",
    int: "an integer",
    float: "a number",
    str: "a string",
    NoneType: "None",
}


def _converts(convert: Callable[[Any], object], value: object) -> bool:
    try:
        convert(value)
    except (TypeError, ValueError, RuntimeError):
        return False
    return True


def _fits(value: Any, annotation: Any) -> bool:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return isinstance(value, str)
    if origin is not None:  # a sequence or a tuple, of one kind of item
        is_sequence = hasattr(value, "__len__") and not isinstance(value, str)
        return is_sequence and _converts(iter, value) and all(_fits(x, parts[0]) for x in value)
    if annotation is int:
        return _converts(operator.index, value)
    if annotation is float:
        return not isinstance(value, str) and _converts(float, value)
    return annotation in (Any, bool, inspect.Parameter.empty) or isinstance(value, annotation)


def _in_words(annotation: Any) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(map(_in_words, parts)))
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin is not None:
        return "a sequence" if parts[0] is Any else f"a sequence (each {_in_words(parts[0])})"
    return _WORDS.get(annotation) or f"a {annotation.__name__}"


def _misfits(arguments: Iterable[tuple[str, Any, Any]]) -> Iterator[tuple[str, str]]:
    """For each (name, value, annotation) of a wrong type: the name, and what is wrong."""
    for name, value, annotation in arguments:
        if not _fits(value, annotation):
            yield name, f"expected {_in_words(annotation)}, got {type(value).__name__}"
        elif hasattr(annotation, "_fields"):  # a named tuple holds whatever it is given
            fields = annotation.__annotations__.items()
            yield from _misfits((f"{name}.{x}", getattr(value, x), kind) for x, kind in fields)


def _explanation(error: Exception, call: inspect.BoundArguments) -> TypeError | None:
    """A better error for a failed call, if a wrong type is its likely cause."""
    lead, colon, _ = str(error).partition(": ")  # our messages start with the names at fault
    blamed = set(lead.partition("[")[0].split(", ")) & set(call.arguments)
    from_deep_inside = not colon or isinstance(error, (AttributeError, RuntimeError, TypeError))
    parameters = call.signature.parameters
    given = ((name, x, parameters[name].annotation) for name, x in call.arguments.items())
    for name, fault in _misfits(given):
        # An error that blames something else stands: this value may be one that does no harm.
        if name in blamed or (from_deep_inside and not blamed):
            kind = TypeAndValueError if isinstance(error, ValueError) else TypeError
            return kind(f"{name}: {fault}")
    return None


def names_wrong_types(function: Callable[P, T]) -> Callable[P, T]:
    """Turns a failure that a wrong type has caused into a TypeError that names the argument."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if is_dynamo_compiling():  # the compiler cannot break its graph inside a `try`
            return function(*arguments, **options)
        try:
            return function(*arguments, **options)
        except (NotImplementedError, OutOfMemoryError):
            raise
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            try:
                bound = inspect.signature(function).bind(*arguments, **options)
            except TypeError:
                raise error from None  # Python's own message names what is missing or unknown
            if explanation := _explanation(error, bound):
                raise explanation from error
            raise

    return call
