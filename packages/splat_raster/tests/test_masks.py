"""A capture's masks and transparent pictures."""

import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.splat_raster import load_capture
from kernelyard_testing.captures import pattern, save_picture, transforms_project

pytestmark = pytest.mark.filterwarnings("error")

KEPT = np.ones((24, 32), bool)
KEPT[:10, 5:13] = False
WHITE = KEPT.astype(np.uint8) * 255
BLACK = 0 * WHITE


def project(root, names=("images/a.jpg",), **more):
    return transforms_project(root, dict.fromkeys(names, pattern(32, 24)), **more)


def masks_of(root, **options):
    views = load_capture(root, holdout=0, **options).train
    return [None if view.mask is None else view.mask.tolist() for view in views]


def with_palette():
    image = Image.fromarray((~KEPT).astype(np.uint8))
    image.putpalette([0, 0, 128, 0, 0, 0])
    return image


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("a.jpg.png", WHITE),
        ("a.mask.png", KEPT),
        ("A.PNG", KEPT.astype(np.uint8)),
        ("a.png", (KEPT * (1 + np.arange(32) % 3)).astype(np.uint8)),
        ("a.png", WHITE.astype(np.uint16) * 257),
        ("a.png", with_palette()),
        ("a.png", np.dstack([WHITE, BLACK, BLACK])),
        ("a.png", np.dstack([BLACK, BLACK, BLACK, WHITE])),
        ("a.png", np.dstack([WHITE, ~BLACK])),
        ("a.jpg", WHITE),
        ("../masks_2/a.png", WHITE.repeat(2, 0).repeat(2, 1)),
    ],
)
def test_masks_as_people_save_them(tmp_path, name, mask):
    save_picture((project(tmp_path) / "masks" / name).resolve(), mask)
    assert masks_of(tmp_path) == [KEPT.tolist()]
    assert masks_of(tmp_path, masks="invert") == [(~KEPT).tolist()]
    assert masks_of(tmp_path, masks="ignore") == [None]


@pytest.mark.parametrize(
    ("picture", "mask", "named"),
    [
        ("images/left/a.jpg", "masks/left/a.jpg.png", None),
        ("rgb/a.jpg", "masks/a.png", None),
        ("train/a.jpg", "masks/train/a.png", None),
        ("images/a.png", "people/1.png", ".\\people\\1.png"),
        ("images/a.png", "masks/a.png", "/home/me/fox/masks/a.png"),
    ],
)
def test_where_masks_lie(tmp_path, picture, mask, named):
    project(tmp_path, [picture], frame=lambda _: {"mask_path": named})
    save_picture(tmp_path / mask, WHITE)
    assert masks_of(tmp_path) == [KEPT.tolist()]


def test_a_shrunk_pixel_counts_only_if_all_of_it_does(tmp_path):
    save_picture(project(tmp_path) / "masks/a.png", WHITE)
    assert masks_of(tmp_path, downscale=2) == [KEPT.reshape(12, 2, 16, 2).all((1, 3)).tolist()]


def test_a_mask_and_an_alpha_are_undistorted_with_their_picture(tmp_path):
    transforms_project(tmp_path, {"images/a.png": np.dstack([WHITE | 255] * 3 + [WHITE])}, k4=-9)
    save_picture(tmp_path / "masks/a.png", WHITE)
    (view,) = load_capture(tmp_path).train
    assert torch.equal(view.alpha, view.image[..., 0])
    assert view.alpha[view.mask].min() > 250
    assert view.mask.sum() > 0.9 * (view.alpha > 250).sum()


@pytest.mark.parametrize("lens_is_upright", [False, True])
def test_a_mask_without_its_pictures_tag_is_turned_with_it(tmp_path, lens_is_upright):
    stored, upright = WHITE, np.rot90(WHITE, -1)
    seen, other = (upright, stored) if lens_is_upright else (stored, upright)
    transforms_project(tmp_path, {"images/a.png": seen})
    (tags := Image.Exif())[0x112] = 6
    save_picture(tmp_path / "images/a.png", stored, exif=tags)
    save_picture(tmp_path / "masks/a.png", other)
    (view,) = load_capture(tmp_path).train
    assert np.array_equal(view.mask, seen > 0)
    assert np.array_equal(view.image[..., 0], seen)


def test_masks_that_are_amiss_are_named(tmp_path):
    project(tmp_path, ["images/a.jpg", "images/b.jpg"])
    save_picture(tmp_path / "masks/first.png", WHITE)
    with pytest.warns(UserWarning, match="masks is not used, .* as a.jpg.png or a.png would be"):
        assert masks_of(tmp_path) == [None, None]
    save_picture(tmp_path / "masks/a.png", WHITE)
    with pytest.warns(UserWarning, match="no mask was found for 1 of its 2 pictures.*: b.jpg"):
        assert masks_of(tmp_path) == [KEPT.tolist(), None]
    save_picture(tmp_path / "masks/b.png", BLACK)
    with pytest.warns(UserWarning, match="a mask that leaves no pixel: b.jpg"):
        assert masks_of(tmp_path) == [KEPT.tolist()]
    save_picture(tmp_path / "masks/a.png", BLACK)
    with pytest.raises(ValueError, match=r"leave no pixel of any picture.*'invert'"):
        masks_of(tmp_path)
    save_picture(tmp_path / "masks/a.png", WHITE.T)
    with pytest.raises(ValueError, match=r"masks/a\.png: this mask is 24x32, .* is 32x24"):
        masks_of(tmp_path)
    with pytest.raises(ValueError, match="masks: expected"):
        masks_of(tmp_path, masks=True)


def test_a_photograph_never_stands_in_for_its_missing_mask(tmp_path):
    project(tmp_path, ["a.png"], frame=lambda _: {"mask_path": "/home/me/masks/a.png"})
    with pytest.warns(UserWarning, match="its masks are missing, such as /home/me/masks/a.png"):
        assert masks_of(tmp_path) == [None]


def test_alpha_is_kept_and_hidden_colours_do_not_bleed(tmp_path):
    red_on_hidden_green = np.dstack([WHITE, ~WHITE, BLACK, WHITE])
    opaque = np.dstack([pattern(32, 24), ~BLACK])
    transforms_project(tmp_path, {"a.png": red_on_hidden_green, "b.png": opaque})
    cut_out, whole = load_capture(tmp_path, downscale=2, holdout=0).train
    assert whole.alpha is None
    assert (cut_out.alpha[2, 4] < 16, cut_out.alpha[10, 10]) == (True, 255)
    assert torch.equal(cut_out.image[..., 0], cut_out.alpha)
    assert not cut_out.image[..., 1:].any()
    flat, _ = load_capture(tmp_path, downscale=2, holdout=0, transparency="flatten").train
    assert flat.alpha is None
    assert torch.equal(flat.image, cut_out.image)
