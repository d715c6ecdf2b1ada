"""What a file says of its scene as a whole, and how PLY comments and JSON say it."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from .._scene import NO_ORIGIN, Origin, as_origin

_MODE = "SplatRenderMode"
_ORIGIN = "Kernelyard origin"
_VERTICAL = "Vertical Axis"
# The spellings of Brush and splat-transform, and two of Postshot's, in lower case without spaces.
_ANTIALIASED = ("splatrendermode:mip", "postshot.anti_aliasing=1", "antialiased1")
# "y" is missing: Brush writes it for any scene in COLMAP's axes, where up is only roughly -y.
_UP = {"x": (1.0, 0.0, 0.0), "z": (0.0, 0.0, 1.0)}
_MAX_VERTICAL = 80  # characters


class Marks(NamedTuple):
    """The first two are those of `Gaussians`."""

    antialiased: bool = False
    origin: Origin = NO_ORIGIN
    vertical: str = ""
    """The vertical axis, in the words of the file that named it."""

    @property
    def up(self) -> tuple[float, float, float] | None:
        return _UP.get(self.vertical.lower())

    def losses(self, held: Collection[str]) -> list[str]:
        """Says what is lost in a file that holds only the marks with these names."""
        is_set = {
            "antialiased": self.antialiased,
            "origin": self.origin != NO_ORIGIN,
            "vertical": self.vertical.lower() not in ("", "y"),
        }
        phrases = {
            "antialiased": "the mark of antialiasing, so ask for that when you render it",
            "origin": f"the origin, so add {self.origin} to its positions to place it in the world",
            "vertical": f"the vertical axis, which is {self.vertical}",
        }
        return [phrases[name] for name in self._fields if is_set[name] and name not in held]


def _origin(parts: Any) -> Origin:
    try:
        return as_origin([float(part) for part in parts])
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"origin: expected three finite numbers, got {parts!r:.60}") from None


def _vertical(text: object) -> str:
    """Fit to be written into a header again."""
    words = " ".join(str(text).split())[:_MAX_VERTICAL]
    return "".join(letter for letter in words if letter.isascii() and letter.isprintable())


def from_comments(comments: Iterable[str]) -> Marks:
    marks = Marks()
    for comment in comments:
        key, _, value = (part.strip().lower() for part in comment.partition(":"))
        if "".join(comment.lower().split()) in _ANTIALIASED:
            marks = marks._replace(antialiased=True)
        elif key == _ORIGIN.lower():
            marks = marks._replace(origin=_origin(value.split()))
        elif key == _VERTICAL.lower():
            marks = marks._replace(vertical=_vertical(value))
    return marks


def as_comments(marks: Marks) -> list[str]:
    comments = [f"{_MODE}: mip"] if marks.antialiased else []
    if marks.origin != NO_ORIGIN:
        comments.append(f"{_ORIGIN}: {' '.join(map(repr, marks.origin))}")
    if marks.vertical:
        comments.append(f"{_VERTICAL}: {marks.vertical}")
    return comments


def from_json(extras: object) -> Marks:
    """Reads what `as_json` wrote. Other programs put whatever they like in that place."""
    ours = extras.get("kernelyard") if isinstance(extras, dict) else None
    if not isinstance(ours, dict):
        return Marks()
    return Marks(
        antialiased=ours.get("antialiased") is True,
        origin=_origin(ours.get("origin", NO_ORIGIN)),
        vertical=_vertical(ours.get("vertical", "")),
    )


def as_json(marks: Marks) -> dict[str, Any]:
    """The entry "extras" for a JSON file's `asset`, or nothing for a scene without marks."""
    return {} if marks == Marks() else {"extras": {"kernelyard": marks._asdict()}}
