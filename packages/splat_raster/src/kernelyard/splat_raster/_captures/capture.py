"""A capture, ready to train on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .._scene import NO_ORIGIN, Cameras, Origin


class _ViewFields(NamedTuple):
    name: str
    image: Tensor
    camera: Cameras


class View(_ViewFields):
    """A photograph, and the camera that sees it.

    It unpacks as (name, image, camera). The other attributes are given by keyword.

    Attributes:
        name: what messages and records call it, such as its file's name.
        image: [height, width, 3] uint8.
        camera: one camera, with no leading axes.
        alpha: [height, width] uint8: how much of each pixel the subject covers. The rest is empty
            space, where `image` shows the capture's background.
        mask: [height, width] bool: the pixels that count. Training and scores ignore the others.
        origin: the point of the capture's world that the camera's pose is measured from.
    """

    alpha: Tensor | None = None
    mask: Tensor | None = None
    origin: Origin = NO_ORIGIN
    # Reads the whole capture again by the rules of format 1 checkpoints. `load_capture` sets it.
    _read_as_format_1: "Callable[[], Capture] | None" = None
    # Set where the pixels are mapped from a file.
    _drop_pages: Callable[[], None] | None = None

    def __new__(
        cls,
        name: str,
        image: Tensor,
        camera: Cameras,
        *,
        alpha: Tensor | None = None,
        mask: Tensor | None = None,
        origin: Origin = NO_ORIGIN,
    ) -> "View":
        view = super().__new__(cls, name, image, camera)
        view.alpha, view.mask, view.origin = alpha, mask, origin
        return view

    def _replace(self, /, **changes: Any) -> "View":
        """An image of another size drops the alpha and the mask, unless they are replaced too."""
        names = ("alpha", "mask", "origin")
        attributes: dict[str, Any] = {name: changes.pop(name) for name in names if name in changes}
        view = super()._replace(**changes)
        vars(view).update(vars(self))
        if getattr(view.image, "shape", ())[:2] != getattr(self.image, "shape", ())[:2]:
            view.alpha = view.mask = None
        vars(view).update(attributes)
        return view

    __replace__ = _replace

    def _let_go(self) -> None:
        """Tells a view that its pixels are not needed for a while, so they may leave memory."""
        if self._drop_pages:
            self._drop_pages()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the view alone, and not the way back to its files."""
        return {"alpha": self.alpha, "mask": self.mask, "origin": self.origin}


def pictures_of(view: View) -> dict[str, Tensor]:
    """The view's image, and its alpha and mask if it has them."""
    pictures = {"image": view.image, "alpha": view.alpha, "mask": view.mask}
    return {name: picture for name, picture in pictures.items() if picture is not None}


class Capture(NamedTuple):
    """Photographs of one scene.

    Attributes:
        train: the views that are trained on.
        test: the views that are held out from training.
        points: [P, 3] to start from, measured from the views' `origin`.
        colors: [P, 3] of those points, in 0..1.
        background: what is drawn behind the Gaussians, in 0..1.
    """

    train: Sequence[View]
    test: Sequence[View] = ()
    points: Tensor | None = None
    colors: Tensor | None = None
    background: tuple[float, float, float] = (0, 0, 0)
