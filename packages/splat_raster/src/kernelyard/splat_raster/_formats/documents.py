"""JSON that a stranger wrote: parsing it within limits, and taking checked values from it."""

import json
from typing import Any, TypeVar

import torch
from torch import Tensor

Document = dict[str, Any]

_MAX_VALUES = 2**22  # each takes up to about a hundred bytes once it is parsed
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
_Kind = TypeVar("_Kind")


def parse(text: bytes) -> Document:
    if sum(map(text.count, (b",", b"[", b"{"))) > _MAX_VALUES:
        raise ValueError(f"its JSON has more values than the limit of {_MAX_VALUES}")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ValueError("expected a JSON object")
    return document


def entry(document: Document, key: str, kind: type[_Kind], default: _Kind | None = None) -> _Kind:
    """A dict, list, str or bool. Without a default it must be there."""
    value = document.get(key, default)
    if not isinstance(value, kind):
        raise ValueError(f"{key}: expected {_KINDS[kind]}, got {value!r:.40}")
    return value


def whole_number(
    document: Document, key: str, *, least: int = 0, most: int = 2**53, default: int | None = None
) -> int:
    """It may be written as 3.0, as JSON knows only one kind of number."""
    value: Any = document.get(key, default)
    is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
    if not is_number or not least <= value <= most or value != int(value):
        raise ValueError(f"{key}: expected an integer from {least} to {most}, got {value!r:.40}")
    return int(value)


def numbers(document: Document, key: str, count: int, default: list[float] | None = None) -> Tensor:
    """[count] float64, from a list of numbers that float32 holds too."""
    values = entry(document, key, list, default)
    largest = torch.finfo(torch.float32).max
    if len(values) != count or not all(
        isinstance(value, (int, float)) and abs(value) <= largest for value in values
    ):
        raise ValueError(f"{key}: expected {count} finite numbers, got {values!r:.40}")
    return torch.tensor([float(value) for value in values], dtype=torch.float64, device="cpu")
