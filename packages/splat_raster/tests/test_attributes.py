"""What views and scenes carry beside the fields of their tuples."""

import copy
import io

import pytest
import torch

from kernelyard.splat_raster import Cameras, Gaussians, View, project, render


def stored_and_loaded(value):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return torch.load(file)


def test_a_view_keeps_its_attributes_and_its_three_fields(still_life):
    name, image, camera = still_life.train[0]
    alpha, mask = image[..., 0], image[..., 1] > 9
    view = View(name, image, camera, alpha=alpha, mask=mask, origin=(1, 2, 3))
    for same in (view._replace(name="other"), copy.deepcopy(view), stored_and_loaded(view)):
        assert len(same) == len(same._fields) == 3
        assert torch.equal(same.alpha, alpha)
        assert torch.equal(same.mask, mask)
        assert same.origin == (1, 2, 3)
    assert view._replace(mask=None).mask is None
    smaller = view._replace(image=image[::2], alpha=alpha[::2])
    assert smaller.mask is None
    assert torch.equal(smaller.alpha, alpha[::2])


def test_a_scene_keeps_its_marks():
    plain = Gaussians(torch.zeros(2, 3))
    assert (plain.antialiased, plain.origin) == (False, (0, 0, 0))
    scene = plain.marked(antialiased=True).marked(origin=[5e5, 4.5e6, 0.1])
    for same in (scene.to("cpu"), scene._replace(log_scales=True), stored_and_loaded(scene)):
        assert isinstance(same, Gaussians)
        assert len(same) == len(plain)
        assert (same.antialiased, same.origin) == (True, (5e5, 4.5e6, 0.1))
    assert type(scene.marked(antialiased=False, origin=(0, 0, 0))) is Gaussians
    for origin in ((1, 2), "xyz", (1, 2, float("nan"))):
        with pytest.raises(ValueError, match="origin: expected"):
            plain.marked(origin=origin)


def test_rendering_obeys_the_antialiasing_mark(make_world, device):
    world = make_world(device=device)
    camera = Cameras(world.pop("viewmats"), world.pop("Ks"), 37, 21)
    plain = Gaussians(**world)
    marked = plain.marked(antialiased=True)
    with_it, without = render(plain, camera, antialiased=True).colors, render(plain, camera).colors
    assert not torch.equal(with_it, without)
    assert torch.equal(render(marked, camera).colors, with_it)
    assert torch.equal(render(marked, camera, antialiased=False).colors, without)
    assert torch.equal(
        project(marked, camera).opacities, project(plain, camera, antialiased=True).opacities
    )
