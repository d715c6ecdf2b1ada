"""Training, the model's file, and the command `kernelyard-points`."""

import json
import os
import pickle
import signal
import warnings
import zipfile

import numpy as np
import pytest
import torch

from kernelyard_testing import assert_all_near, surveys, with_gradients
from kernelyard_testing.surveys import BUILDING, GROUND, TREE, labelled, save, town, town_model

surveys.require_extra()
from kernelyard.pointops_rpe import lidar  # noqa: E402
from kernelyard.pointops_rpe.__main__ import main  # noqa: E402
from kernelyard.pointops_rpe._runtime import Ranks  # noqa: E402
from kernelyard.pointops_rpe._survey.trainer import Trainer, _loss  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*it lacks")  # the smallest towns have no trees
QUICKLY = {"steps": 2, "batch": 1, "device": "cpu"}


def weights(model):
    return torch.cat([tensor.flatten() for tensor in model._network.state_dict().values()])


@pytest.fixture
def tile(tmp_path):
    return save(town(side=7), tmp_path / "tile.las")


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        assert main([*map(str, arguments), "--device=cpu"]) == status
        return capsys.readouterr()

    return run


def test_colour_alone_can_be_learnt_at_either_depth(device, tmp_path):
    def lawn(seed, white):
        points = {axis: town(seed, side=6)[axis] for axis in "xyz"}
        is_green = np.random.default_rng(seed).random(len(points["x"])) < 0.5
        colours = {"red": white * ~is_green, "green": white * is_green}
        points |= colours | {"classification": np.where(is_green, 3, 11)}
        return save(points, tmp_path / f"{seed}.las", point_format=7)

    model = lidar.train(lawn(0, 65535), steps=20, batch=1, device=device)
    assert (model.classes, model.signals) == ((3, 11), ("colour",))
    assert lidar.evaluate(model, lawn(1, 255), device=device).miou > 0.8  # chance is 0.33


def test_the_loss_is_cross_entropy_and_a_soft_iou_of_the_learnt_points(device):
    scores, weights = torch.randn(50, 4), torch.rand(4) + 1
    targets = torch.randint(-1, 3, [50])  # -1 is ignored, and the last class is absent

    def reference(scores):
        scores, truth = scores[targets >= 0], targets[targets >= 0]
        loss = torch.nn.functional.cross_entropy(scores, truth, weight=weights.double())
        for number, chances in enumerate(scores.softmax(1).T[:3]):
            union = torch.where(truth == number, 1, chances).sum()
            loss = loss + (1 - chances[truth == number].sum() / (union + 1)) / 3
        return loss

    def ours(scores):
        return _loss(scores, targets.to(device), weights.to(device), Ranks())

    found = with_gradients(ours, [scores.to(device)])
    assert_all_near(found, with_gradients(reference, [scores.double()]))


def test_each_step_gets_its_own_crops_though_a_gpu_looks_ahead(device, tmp_path, monkeypatch):
    take, looked_ahead = Trainer._next_examples, []

    def checked(trainer):
        batch, targets = take(trainer)
        looked_ahead.append(trainer._upcoming is not None)
        if trainer._upcoming:
            trainer._upcoming.result()  # it reads the same file as the next line
        expected, expected_targets = trainer._examples(trainer.steps_done)
        assert torch.equal(targets, expected_targets)
        assert_all_near([batch.features], [expected.features])
        return batch, targets

    monkeypatch.setattr(Trainer, "_next_examples", checked)
    lidar.train(save(town(side=9), tmp_path / "a.las"), steps=3, batch=1, device=device)
    on_gpu = torch.device(device).type == "cuda"
    assert looked_ahead == [on_gpu, on_gpu, False]  # the last step has none to follow it


def test_what_is_not_learnt(tmp_path):
    points = town(side=9)
    points["classification"][:30] = np.repeat([0, 7, 18, 9, 17, 3], 5)
    points["withheld"] = points["classification"] == 9
    tile = save(points, tmp_path / "a.las")
    model = lidar.train(tile, merge={3: TREE}, ignore=[17], **QUICKLY)
    assert model.classes == (GROUND, TREE, BUILDING)
    with pytest.warns(UserWarning, match="trained on"):
        scores = lidar.evaluate(model, tile, device="cpu")
    assert scores.classes[TREE]["points"] == np.isin(points["classification"], [3, TREE]).sum()
    assert scores.as_dict()["points_left_out"] == 25

    points["classification"][points["classification"] == 17] = 0
    points["classification"][points["classification"] == 3] = TREE
    assert torch.equal(weights(model), weights(lidar.train(save(points, tile), **QUICKLY)))


def test_an_unlabelled_tile_is_not_learnt(tile, tmp_path):
    points = town(1, side=6)
    points["classification"][:] = 1
    raw = save(points, tmp_path / "raw.las")
    with pytest.warns(UserWarning, match=r"raw\.las: not classified"):
        model = lidar.train([raw, tile], **QUICKLY)
    assert torch.equal(weights(model), weights(lidar.train(tile, **QUICKLY)))
    with pytest.raises(ValueError, match="nothing to learn from"):
        lidar.train(raw, **QUICKLY)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"merge": {3: 4, 4: 5}}, "merge: 3 goes into 4, which itself"),
        ({"merge": {0: 2}}, "merge: classes 0, 7 and 18"),
        ({"ignore": [256]}, "ignore: expected an integer from 0 to 255"),
        ({"ignore": [2, 5]}, "tiles: expected two or more classes"),
        ({"voxel": float("nan")}, "voxel: expected a positive"),
        ({"steps": 0}, "steps: expected"),
        ({"unit": "yard"}, "unit: expected one of"),
    ],
)
def test_bad_options(options, said, tile):
    with pytest.raises(ValueError, match=said):
        lidar.train(tile, **QUICKLY | options)


@pytest.mark.parametrize("stop", ["signal", "kill"])
def test_a_stopped_run_resumes_to_the_same_bits(stop, tile, tmp_path, command, monkeypatch):
    output, step = tmp_path / "a.model", Trainer.step
    arguments = "train", tile, "-o", output, "--steps=4", "--batch=1"

    def stopping(trainer):
        if trainer.steps_done == 2:
            if stop == "kill":  # nothing is saved after an error either
                raise MemoryError
            signal.raise_signal(signal.SIGTERM)
        return step(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", stopping)
        if stop == "kill":
            command(*arguments, "--checkpoint-seconds=0", status=1)
        else:
            assert "the same command resumes" in command(*arguments, status=130).err
    assert not output.exists()
    assert "a run with steps 4;" in command(*arguments, "--steps=5", status=1).err
    other = save(town(1, side=7), tmp_path / "other.las")
    assert "a run with other tiles" in command("train", other, *arguments[2:], status=1).err

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        assert f"resuming after step {2 + (stop == 'signal')}" in command(*arguments).err
    expected = lidar.train(tile, **QUICKLY | {"steps": 4})
    assert torch.equal(weights(lidar.Model.load(output)), weights(expected))
    assert {path.name for path in tmp_path.iterdir()} == {"a.model", "tile.las", "other.las"}


def test_a_models_file_holds_all_that_it_needs(tile, tmp_path):
    model = lidar.train(tile, voxel=0.8, merge={BUILDING: 20}, **QUICKLY)
    model.save(path := tmp_path / "a.model")
    loaded = lidar.Model.load(path)
    assert (loaded.signals, loaded.voxel) == (("intensity", "returns"), 0.8)
    assert loaded.classes == (GROUND, TREE, 20)
    assert (
        labelled(tile, model=path, confidence=True).points
        == labelled(tile, model=model, confidence=True).points
    )


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    "fault", ["pickle", "pickled array", "cut", "flipped", "shape", "nan", "classes", "version"]
)
def test_a_bad_model_is_refused_and_runs_no_code(fault, tmp_path):
    town_model().save(path := tmp_path / "a.model")
    with np.load(path) as stored:
        arrays = dict(stored)
    description, name = json.loads(arrays.pop("description.json")), "head.3.bias"
    if fault == "pickled array":
        arrays[name] = np.array([MakesAFolder(tmp_path / "ran")] * 3)
    elif fault in ("shape", "nan"):
        arrays[name] = arrays[name][:2] if fault == "shape" else arrays[name] * np.nan
    elif fault in ("classes", "version"):
        description[fault] = [2, 5, 600] if fault == "classes" else 2
    with path.open("wb") as file:
        np.savez(file, **arrays)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("description.json", json.dumps(description))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= fault == "flipped"
    path.write_bytes(content[:-100] if fault == "cut" else content)
    if fault == "pickle":
        path.write_bytes(pickle.dumps(MakesAFolder(tmp_path / "ran")))
    with pytest.raises(ValueError, match="has version 2" if fault == "version" else "is damaged"):
        lidar.Model.load(path)
    assert not (tmp_path / "ran").exists()


def test_the_command_labels_a_folder_and_scores_it(tmp_path, command):
    (tiles := tmp_path / "tiles").mkdir()
    for seed, name in enumerate(["a b.LAZ", "é.las"], 1):
        save(town(seed, side=9), tiles / name)
    (tiles / "._a b.LAZ").write_bytes(b"macOS")
    town_model().save(model := tmp_path / "a.model")
    assert "2 tiles labelled" in command("label", model, tiles, "-o", tmp_path / "out").out
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"a b.LAZ", "é.las"}
    figures = json.loads(command("eval", model, tmp_path / "out", "--json", "--merge=5,6=9").out)
    assert (figures["miou"], figures["points"], list(figures["classes"])) == (1, 810, ["2", "9"])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("label a.model tile.las -o tile.las", "input too"),
        ("label a.model tile.las -o .", "input too"),
        ("label a.model tile.las in/tile.las -o out", "the same name"),
        ("label a.model tile.las in/tile.las -o out.laz", "expected a folder"),
        ("label a.model tile.las -o out.ply", "ends in .las, .laz"),
        ("label a.model tile.las -o out.copc.laz", "plain LAZ"),
        ("label a.model tile.las missing.las -o out", "missing.las: No such file"),
        ("label tile.las a.model -o out", "tile.las: it is not a model"),
        ("eval a.model tile.las -o a.model", "input too"),
        ("eval a.model tile.las --merge 3=4 --merge 3=5", "goes into both"),
        ("train -o tile.las in/tile.las", "a tile's name"),
        ("train tile.las -o in", "it is a folder"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(arguments, said, tile, command, monkeypatch):
    monkeypatch.chdir(tile.parent)
    (tile.parent / "in").mkdir()
    save(town(side=3), tile.parent / "in/tile.las")
    town_model().save("a.model")

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tile.parent.rglob("*")}

    before = files()
    (line,) = command(*arguments.split(), status=1).err.splitlines()
    assert said in line
    assert files() == before


@pytest.mark.parametrize("ending", ["las", "laz"])
@pytest.mark.parametrize(("room", "blamed"), [(1000, "TMPDIR"), (30_000, "out.")])
def test_a_full_disk_is_named_and_leaves_the_earlier_output(
    room, blamed, ending, tmp_path, command
):
    resource = pytest.importorskip("resource")
    las = surveys.as_las(town(side=7))
    las.add_extra_dim(pytest.importorskip("laspy").ExtraBytesParams("bulk", "200u1"))
    las.bulk = np.random.default_rng(0).integers(0, 256, (len(las), 200))
    las.write(tile := tmp_path / "tile.las")
    town_model().save(model := tmp_path / "a.model")
    (output := tmp_path / f"out.{ending}").write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        said = command("label", model, tile, "-o", output, status=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in said
    assert blamed in said
    assert output.read_text() == "earlier"
