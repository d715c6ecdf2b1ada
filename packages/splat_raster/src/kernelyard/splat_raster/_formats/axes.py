"""Moving a scene between a PLY's axes and those of other formats."""

import math

from .stored import Stored

# Where x, y and z point: left or right, down or up, back or forward. SPZ numbers them from 1.
SPZ_AXES = ("ldb", "rdb", "lub", "rub", "ldf", "rdf", "luf", "ruf")
_PLY_AXES = "rdf"


def in_other_axes(scene: Stored, axes: str) -> Stored:
    """Converts between one of `SPZ_AXES` and a PLY's, either way. Only signs change."""
    x, y, z = (1 if theirs == ours else -1 for theirs, ours in zip(axes, _PLY_AXES, strict=True))
    return flipped(scene, x, y, z)


def flipped(scene: Stored, x: int, y: int, z: int) -> Stored:
    """Multiplies each axis by 1 or -1."""

    def sign(degree: int, order: int) -> int:
        """The harmonic holds the real part of (x + iy)^m, or for m < 0 the imaginary one."""
        is_sine = order < 0
        return x ** (abs(order) + is_sine) * y**is_sine * z ** (degree + abs(order))

    signs = [sign(n, m) for n in range(math.isqrt(scene.sh.shape[1])) for m in range(-n, n + 1)]
    return scene._replace(
        means=scene.means * scene.means.new_tensor([x, y, z]),
        quats=scene.quats * scene.quats.new_tensor([1, y * z, x * z, x * y]),
        sh=scene.sh * scene.sh.new_tensor(signs)[:, None],
    )
