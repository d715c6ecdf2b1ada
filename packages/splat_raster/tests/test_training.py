import math
import signal

import pytest
import torch

from kernelyard.splat_raster import (
    Capture,
    Recipe,
    Trainer,
    evaluate,
    train,
)
from kernelyard.splat_raster._training.strategies import shape_of_copies
from kernelyard_testing import assert_all_near


@pytest.mark.parametrize(("opacity", "copies"), [(0.3, 1), (0.9, 2), (0.02, 7), (0.999, 51)])
def test_copies_cover_what_their_source_did(opacity, copies):
    each, shrink = shape_of_copies(torch.tensor([opacity]).double(), torch.tensor([copies]))
    x = torch.linspace(-12, 12, 4801).double()
    together = 1 - (1 - each * (-((x / shrink) ** 2) / 2).exp()) ** copies
    assert together.max().item() == pytest.approx(opacity)
    assert torch.trapezoid(together, x).item() == pytest.approx(opacity * math.sqrt(2 * math.pi))


@pytest.mark.unsanitized
@pytest.mark.parametrize("strategy", ["default", "mcmc"])
def test_it_learns_and_resumes_to_the_bit(backend, still_life, strategy, tmp_path):
    recipe = Recipe(steps=1150, strategy=strategy, max_gaussians=300)
    trainer, other = (Trainer(still_life, recipe, device=backend) for _ in range(2))
    assert evaluate(trainer.gaussians, still_life.test).psnr < 20
    while trainer.steps_done < recipe.steps:
        if trainer.steps_done == 850:
            torch.save(trainer.state_dict(), tmp_path / "state")
        trainer.step()
    assert evaluate(trainer.gaussians, still_life.test).psnr > 25
    assert 200 < len(trainer.gaussians.means) <= 300
    other.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    while other.steps_done < recipe.steps:
        other.step()
    if torch.are_deterministic_algorithms_enabled():
        for ours, theirs in zip(trainer.gaussians, other.gaussians, strict=True):
            assert torch.equal(ours, theirs) if torch.is_tensor(ours) else ours == theirs


@pytest.mark.usefixtures("deterministic")
def test_a_callback_sees_every_step(device, still_life):
    recipe, seen = Recipe(steps=3), []

    def watch(trainer, loss):
        seen.append((trainer.steps_done, loss, trainer.gaussians.means.clone()))

    train(still_life, recipe, device=device, callback=watch)
    alone = Trainer(still_life, recipe, device=device)
    assert [steps_done for steps_done, _, _ in seen] == [1, 2, 3]
    for _, loss, means in seen:
        assert_all_near([loss, means], [alone.step(), alone.gaussians.means])


def ask_to_stop():
    raise KeyboardInterrupt


def pause_until_ctrl_c():
    signal.raise_signal(signal.SIGINT)
    pytest.fail("Ctrl-C did not break into the callback")


@pytest.mark.parametrize("stop", [ask_to_stop, pause_until_ctrl_c])
def test_a_run_that_stops_in_its_callback_resumes(still_life, tmp_path, stop):
    recipe, options = Recipe(steps=4), {"checkpoint": tmp_path / "checkpoint", "device": "cpu"}

    def stop_halfway(trainer, _):
        if trainer.steps_done == 2:
            stop()

    with pytest.raises(KeyboardInterrupt, match="resumes after step 2"):
        train(still_life, recipe, callback=stop_halfway, **options)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with pytest.warns(UserWarning, match="resuming after step 2"):
        resumed = train(still_life, recipe, callback=stop_halfway, **options)
    assert torch.equal(resumed.means, train(still_life, recipe, device="cpu").means)


def test_ctrl_c_lets_a_step_finish_and_skips_its_callback(still_life, tmp_path, monkeypatch):
    step, seen = Trainer.step, []

    def interrupted_step(trainer):
        if trainer.steps_done == 1:
            signal.raise_signal(signal.SIGINT)
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", interrupted_step)
    with pytest.raises(KeyboardInterrupt, match="resumes after step 2"):
        train(
            still_life,
            Recipe(steps=4),
            checkpoint=tmp_path / "checkpoint",
            callback=lambda trainer, _: seen.append(trainer.steps_done),
        )
    assert seen == [1]


def test_a_callbacks_error_ends_the_run(still_life):
    with pytest.raises(ZeroDivisionError):
        train(still_life, Recipe(steps=2), callback=lambda *_: 1 / 0)
    with pytest.raises(TypeError, match="callback: expected a function, got str"):
        train(still_life, Recipe(steps=2), callback="log")


def test_bad_arguments(still_life):
    view = still_life.train[0]
    for capture, error, message in [
        (Capture([]), ValueError, "capture.train: expected at least one view"),
        (Capture([view._replace(image=view.image[1:])]), ValueError, r"train\[0\].image: expected"),
        (Capture([view._replace(image=view.image / 255)]), TypeError, "expected dtype uint8"),
        (
            still_life._replace(colors=torch.ones(3, 3)),
            ValueError,
            "capture.colors: expected shape",
        ),
        (still_life._replace(background=(255, 0, 0)), ValueError, "background: expected"),
        ("a/folder", TypeError, "capture: expected a Capture"),
    ]:
        with pytest.raises(error, match=message):
            Trainer(capture)
    for name, value in {"steps": 0, "strategy": "fast", "sh_degree": 5, "ssim_weight": -1}.items():
        with pytest.raises(ValueError, match=f"{name}: expected"):
            Recipe(**{name: value})
