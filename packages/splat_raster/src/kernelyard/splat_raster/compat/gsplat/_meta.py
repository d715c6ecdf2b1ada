"""A dictionary whose costly values are worked out only if they are read."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Later(NamedTuple):
    """Stands in a `Meta` for a value that has not been computed yet."""

    compute: Callable[[], Any]


class Meta(dict[str, Any]):
    """gsplat's `meta`. Every way of reading a `Later` computes it and stores the result."""

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, Later):
            self[key] = value = value.compute()
        return value

    # Overriding this makes `dict(meta)`, `{**meta}` and `copy` read through __getitem__.
    def __iter__(self) -> Iterator[str]:
        return super().__iter__()

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, *default: Any) -> Any:
        self.get(key)  # computes it
        return super().pop(key, *default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        self.get(key)  # computes it
        return super().setdefault(key, default)

    def popitem(self) -> tuple[str, Any]:
        self._compute_all()
        return super().popitem()

    def items(self) -> Any:
        self._compute_all()
        return super().items()

    def values(self) -> Any:
        self._compute_all()
        return super().values()

    def __repr__(self) -> str:
        return repr(dict(self))

    def _compute_all(self) -> None:
        for key in list(self):
            self[key]
