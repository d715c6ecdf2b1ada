"""Checkpoints across runs and releases. tests/released holds real ones of each earlier format."""

import pickle
import resource
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pytest
import torch

from kernelyard.splat_raster import Capture, Recipe, Trainer, train
from kernelyard.splat_raster._training import recipe as recipe_module
from kernelyard_testing import assert_near


@dataclass(frozen=True, kw_only=True)
class LaterRecipe(Recipe):
    """As a later release might have it."""

    learn_lenses: bool = False


def state_after_a_step(capture, recipe):
    trainer = Trainer(capture, recipe, device="cpu")
    trainer.step()
    return trainer.state_dict()


def test_a_state_names_its_tensors(still_life):
    trainer = Trainer(still_life, device="cpu")
    trainer.step()
    state = trainer.state_dict()
    assert state["format"] == 2
    assert list(state["parameters"]) == ["means", "quats", "scales", "opacities", "sh", "sh_rest"]
    for name in ("means", "scales", "opacities", "sh"):
        parts = state["parameters"][name]
        assert torch.equal(parts["values"], getattr(trainer.gaussians, name))
        # After one step the moments are 0.1 g and 0.001 g^2.
        assert_near(parts["second_moment"], 0.1 * parts["first_moment"].square())


def test_a_field_that_a_checkpoint_lacks_takes_its_default(still_life):
    state = state_after_a_step(still_life, Recipe())
    later = Trainer(still_life, LaterRecipe())
    later.load_state_dict(state)
    assert later.steps_done == 1
    with pytest.raises(ValueError, match="its learn_lenses is False, and this run's is True"):
        Trainer(still_life, LaterRecipe(learn_lenses=True)).load_state_dict(state)


def test_a_checkpoint_from_a_later_release_says_so(still_life):
    trainer, state = Trainer(still_life), state_after_a_step(still_life, LaterRecipe())
    with pytest.raises(ValueError, match="sets learn_lenses, which this Recipe does not have"):
        trainer.load_state_dict(state)
    with pytest.raises(ValueError, match="a later release wrote it in format 3"):
        trainer.load_state_dict(state | {"format": 3})
    for other in ([], {}, state | {"format": "2"}):
        with pytest.raises(ValueError, match="state: expected a trainer's state"):
            trainer.load_state_dict(other)


def test_a_field_that_a_pickled_recipe_lacks_takes_its_default(monkeypatch):
    stored = pickle.dumps(Recipe(steps=7))
    monkeypatch.setattr(recipe_module, "Recipe", LaterRecipe)
    assert pickle.loads(stored) == LaterRecipe(steps=7)


def test_a_pickled_recipe_from_a_later_release_says_so():
    later = Recipe()
    vars(later)["learn_lenses"] = True
    with pytest.raises(ValueError, match="sets learn_lenses, which this Recipe does not have"):
        pickle.loads(pickle.dumps(later))


def test_a_checkpoint_of_another_run_is_refused(still_life, tmp_path):
    recipe, path = Recipe(steps=2), tmp_path / "checkpoint"
    train(still_life, recipe, checkpoint=path, checkpoint_seconds=0)
    with pytest.raises(ValueError, match="checkpoint: its steps is 2, and this run's is 3"):
        train(still_life, replace(recipe, steps=3), checkpoint=path)
    with pytest.raises(ValueError, match="checkpoint: it is of other pictures"):
        train(Capture(still_life.test), recipe, checkpoint=path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match="checkpoint: it is damaged"):
        train(still_life, recipe, checkpoint=path)


def other_pixel(view):
    image = view.image.clone()
    image[-1, -1, -1] ^= 1
    return view._replace(image=image)


def other_mask(view):
    return view._replace(mask=torch.ones(48, 64, dtype=torch.bool))


def other_focal_length(view):
    return view._replace(camera=view.camera._replace(Ks=view.camera.Ks * torch.tensor([2, 1, 1])))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (other_pixel, "pixels differ"),
        (other_mask, "masks or"),
        (other_focal_length, "intrinsics differ"),
    ],
)
def test_a_checkpoint_of_a_lookalike_capture_is_refused(still_life, change, message, device):
    state = state_after_a_step(still_life, Recipe())
    *same, last = still_life.train
    with pytest.raises(ValueError, match=message):
        Trainer(still_life._replace(train=[*same, change(last)]), device=device).load_state_dict(
            state
        )
    strided = last._replace(image=last.image.movedim(2, 0).contiguous().movedim(0, 2))
    Trainer(still_life._replace(train=[*same, strided]), device=device).load_state_dict(state)


@contextmanager
def disk_that_fills():
    """Yields a function after which no file can grow past 1,000 bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_costs_the_checkpoints_but_not_the_run(still_life, tmp_path):
    path, recipe = tmp_path / "a.checkpoint", Recipe(steps=9)

    def fill_the_disk_and_stop_later(trainer, loss):
        if trainer.steps_done == 3:
            fill()
        if trainer.steps_done == 6:
            raise KeyboardInterrupt

    with (
        pytest.warns(UserWarning, match=r"a\.checkpoint: File too large"),
        pytest.raises(KeyboardInterrupt, match="resumes after step 2"),
        disk_that_fills() as fill,
    ):
        train(
            still_life,
            recipe,
            checkpoint=path,
            checkpoint_seconds=0,
            callback=fill_the_disk_and_stop_later,
        )
    assert list(tmp_path.iterdir()) == [path]
    assert torch.load(path)["steps_done"] == 2


def test_a_lack_of_memory_is_not_called_damage(still_life, tmp_path, monkeypatch):
    (path := tmp_path / "a.checkpoint").touch()
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**50))
    with pytest.raises(RuntimeError, match="allocate memory"):
        train(still_life, checkpoint=path)
