"""The recipe that suits a capture, and the one that `train` takes when it is given none."""

from dataclasses import replace

import pytest
import torch

from kernelyard.splat_raster import Cameras, Capture, Recipe, Trainer, View, train


def capture_of(count, width, height, **attributes):
    image = torch.zeros(1, 1, 1, dtype=torch.uint8).expand(height, width, 3)
    camera = Cameras.look_at([0, 0, -4], [0, 0, 0], width, width, height)
    return Capture([View("a", image, camera, **attributes)] * count)


def test_a_recipe_follows_the_captures_size_and_content():
    def effort(capture, quality="normal"):
        recipe = Recipe.for_capture(capture, quality)
        steps, most = recipe.steps, recipe.max_gaussians
        assert recipe == Recipe(strategy="budgeted", steps=steps, max_gaussians=most)
        return steps, most

    room = capture_of(256, 800, 500)
    assert effort(room, "draft") == (3000, 280_000)
    assert effort(room) == (11_200, 467_000)
    assert effort(room, "best") == (35_800, 1_144_000)
    assert effort(capture_of(64, 1600, 1000)) == (5600, 467_000)
    for views, steps in [(4, 1400), (16, 2900), (64, 11_500)]:  # few photographs get few steps
        assert effort(capture_of(views, 16, 16), "best")[0] == steps
    quarter = torch.zeros(1000, 1600, dtype=torch.bool)
    quarter[:, :400] = True
    assert effort(capture_of(256, 1600, 1000, mask=quarter)) == effort(room)
    assert effort(capture_of(256, 1600, 1000, alpha=quarter.byte())) == effort(room)
    for striped_rows, gaussians in [(150, 467_000), (240, 1_046_000), (500, 1_400_000)]:
        image = torch.zeros(500, 800, 3, dtype=torch.uint8)
        image[:striped_rows:2] = 9
        textured = Capture([room.train[0]._replace(image=image)] * 256)
        assert effort(textured) == (11_200, pytest.approx(gaussians, rel=0.01))
    assert effort(capture_of(1, 16, 16), "draft") == (500, 2000)
    assert effort(capture_of(1500, 2000, 1000), "best") == (60_000, 3_000_000)
    with pytest.raises(ValueError, match="quality: expected"):
        Recipe.for_capture(room, "superb")


def first_trainer(capture, **options):
    """The trainer that `train` makes, after one step."""
    seen = []

    def stop(trainer, _):
        seen.append(trainer)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(capture, callback=stop, device="cpu", **options)
    return seen[0]


def test_with_no_recipe_train_takes_the_checkpoints_or_else_the_captures(still_life, tmp_path):
    assert first_trainer(still_life).recipe == Recipe.for_capture(still_life)
    stored, path = Recipe(steps=9, strategy="mcmc"), tmp_path / "checkpoint"
    first_trainer(still_life, recipe=stored, checkpoint=path)
    with pytest.warns(UserWarning, match="resuming after step 1"):
        assert first_trainer(still_life, checkpoint=path).recipe == stored


def test_the_default_recipe_has_room_for_the_starting_scene(still_life):
    usual, scene = Recipe.for_capture(still_life), Trainer(still_life, device="cpu").gaussians
    rows = {
        n: x[torch.arange(5000) % 200] for n, x in scene._asdict().items() if torch.is_tensor(x)
    }
    start = scene._replace(**rows).marked(antialiased=True)
    recipe = first_trainer(still_life, start=start).recipe
    assert recipe == replace(usual, max_gaussians=5000, antialiased=True)
