"""How `kernelyard-splat train` chooses its recipe, and what a stopped run is good for."""

import json
from dataclasses import replace

import pytest
import torch

from kernelyard.splat_raster import Recipe, Trainer, load, load_capture, save
from kernelyard.splat_raster.__main__ import main
from kernelyard_testing import assert_near

pytest.importorskip("pycolmap")


def command(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture
def stopped(colmap_project, tmp_path, monkeypatch):
    """Runs the command until it has written a checkpoint, and returns its trainer."""

    def run(*options, output="a.ply"):
        trainers, step = [], Trainer.step

        def step_once(trainer):
            if trainers:
                raise KeyboardInterrupt
            trainers.append(trainer)
            return step(trainer)

        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "step", step_once)
            paths = colmap_project, "-o", tmp_path / output
            assert command("train", *paths, "--checkpoint-seconds=-1", "--device=cpu", *options)
        return trainers[0] if trainers else None

    return run


def test_the_options_choose_the_recipe(stopped, colmap_project):
    capture = load_capture(colmap_project)
    normal, best = Recipe.for_capture(capture), Recipe.for_capture(capture, "best")
    flags = {"exposure": True, "refine_poses": True, "antialiased": True}
    for number, (options, recipe) in enumerate(
        {
            "": normal,
            "--quality best --seed 3": replace(best, seed=3),
            "--strategy budgeted --steps 9": replace(normal, steps=9),
            "--exposure --refine-poses --antialiased": replace(normal, **flags),
            "--strategy default": Recipe(),
            "--strategy mcmc --max-gaussians 9": Recipe(strategy="mcmc", max_gaussians=9),
        }.items()
    ):
        assert stopped(*options.split(), output=f"{number}.ply").recipe == recipe


def test_a_run_resumes_under_the_recipe_that_it_began_with(stopped, capsys):
    stopped("--steps=50", "--strategy=default")  # what `--steps=50` alone once meant
    resumed = stopped("--steps=50")
    assert (resumed.recipe, resumed.steps_done) == (Recipe(steps=50), 2)
    for option, message in [
        ("--steps=60", "its steps is 50, and this run's is 60"),
        ("--quality=draft", "its steps is 50"),
        ("--exposure", "its exposure is False"),
    ]:
        assert stopped(option) is None
        assert message in capsys.readouterr().err


def test_a_quality_needs_the_budgeted_strategy(stopped, capsys):
    assert stopped("--quality=best", "--strategy=mcmc") is None
    assert "--quality: it needs the budgeted strategy" in capsys.readouterr().err


def test_a_stopped_run_is_a_scene(stopped, colmap_project, tmp_path, capsys):
    scene = stopped("--antialiased", "--holdout=0", "--downscale=2").gaussians
    checkpoint = tmp_path / "a.checkpoint"
    assert command("convert", checkpoint, tmp_path / "peek.ply") == 0
    converted = load(tmp_path / "peek.ply")
    assert converted.antialiased
    assert torch.equal(converted.means, scene.means)
    assert command("render", checkpoint, "-o", tmp_path / "peek.png", "--size=32x32") == 0
    capsys.readouterr()
    for file in (checkpoint, tmp_path / "peek.ply"):  # both have the run's record
        assert command("eval", file, colmap_project, "--json") == 0
        scores = json.loads(capsys.readouterr().out)
        assert (scores["split"], scores["views"]) == ("training", 9)


def test_a_checkpoint_loads_in_the_scenes_frame(still_life, tmp_path):
    trainer, path = Trainer(still_life, device="cpu"), tmp_path / "a.checkpoint"
    state = trainer.state_dict()
    frame = state["frame"] | {"origin": (1e6 + 2, 0.0, 0.0), "scene_origin": (1e6, 0.0, 0.0)}
    torch.save(state | {"frame": frame}, path)
    assert load(path).origin == (1e6, 0, 0)
    assert_near(load(path).means, trainer.gaussians.means + torch.tensor([2, 0, 0]))

    huge = {"means": {"values": torch.zeros(1, 3).expand(2**27, 3)}}
    for damaged in (state | {"parameters": huge}, {"format": 2}, state | {"recipe": 3}):
        torch.save(damaged, path)
        with pytest.raises(ValueError, match=r"a\.checkpoint: it is damaged"):
            load(path)
    torch.save(state, path)
    sound, means = path.read_bytes(), trainer.gaussians.means.numpy().tobytes()
    for part in (means, b"steps_done"):
        path.write_bytes(sound.replace(part, b"\xff" + part[1:]))
        with pytest.raises(ValueError, match=r"a\.checkpoint: it is damaged"):
            load(path)
    torch.save(state, tmp_path / "a.ply")
    with pytest.raises(ValueError, match=r"a\.ply: "):
        load(tmp_path / "a.ply")


def test_a_run_starts_from_a_scene(stopped, still_life, tmp_path, capsys):
    scene = Trainer(still_life, Recipe(max_gaussians=33), device="cpu").gaussians
    save(tmp_path / "first.ply", scene)
    assert_near(stopped("--start", tmp_path / "first.ply").gaussians.means, scene.means, 0.01)
    assert stopped("--start", tmp_path / "first.ply", output="first.ply") is None
    assert "it is the input too" in capsys.readouterr().err


def test_fitted_scores_are_reported_beside_the_plain_ones(colmap_project, tmp_path, capsys):
    options = "--steps=5", "--exposure", "--json"
    assert command("train", colmap_project, "-o", tmp_path / "a.ply", *options) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["fitted_psnr"] > scores["psnr"] + 1
    assert command("eval", tmp_path / "a.ply", colmap_project, "--fit-colours") == 0
    assert (
        f"colours fitted to each photograph: PSNR {scores['fitted_psnr']:.2f}"
        in capsys.readouterr().out
    )
