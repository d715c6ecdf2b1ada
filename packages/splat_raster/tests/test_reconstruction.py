"""Finding poses: the pairs that are matched, the choice of a mapper, and the check of its model."""

import importlib
import shutil

import numpy as np
import pytest
from PIL import Image

from kernelyard.splat_raster import load_capture
from kernelyard.splat_raster._captures import photographs
from kernelyard.splat_raster._captures.reconstruction.messages import Job, Verdict
from kernelyard.splat_raster._captures.reconstruction.pairs import pairs_to_match

pycolmap = pytest.importorskip("pycolmap")
mapping = importlib.import_module("kernelyard.splat_raster._captures.reconstruction.mapping")


def test_pairs_close_a_loop():
    """Each photograph of a ring sees three stretches of it, each with its own descriptors."""
    stretches = np.random.default_rng(0).random((40, 20, 128), np.float32)
    pairs = pairs_to_match(40, lambda n: np.concatenate(stretches[np.arange(n, n + 3) % 40]))
    assert {(0, 39), (0, 38), (1, 39), (7, 10)} <= set(pairs)
    assert len(pairs) <= 40 * 9


@pytest.fixture
def synthetic(tmp_path, monkeypatch):
    """A job whose features and matches are COLMAP's made-up ones, and its true model."""
    pycolmap.set_random_seed(0)
    options = pycolmap.SyntheticDatasetOptions(num_rigs=1, num_frames_per_rig=6, num_points3D=60)
    with pycolmap.Database.open(tmp_path / "made up.db") as database:
        truth = pycolmap.synthesize_dataset(options, database)
    monkeypatch.setattr(
        mapping, "find_features", lambda _, file, light: shutil.copy(tmp_path / "made up.db", file)
    )
    monkeypatch.setattr(mapping, "match", lambda *_: None)
    names = [image.name for image in truth.images.values()]
    return Job(str(tmp_path), names, True, 3, 1, str(tmp_path / "best")), truth


def test_a_whole_model_that_is_wrong_gives_way_to_the_other_mappers(synthetic, monkeypatch):
    job, wrong = synthetic
    for frame in list(wrong.frames.values())[:2]:
        turn = pycolmap.Rigid3d(pycolmap.Rotation3d([0.05, 0.05, 0.05]), [0, 0, 0])
        frame.rig_from_world = turn * frame.rig_from_world
    monkeypatch.setattr(mapping, "_incremental", lambda *_: {0: wrong})
    model, verdict = mapping.best_model(job)
    assert model is not wrong
    assert verdict == Verdict(posed=6, agreement=1)

    monkeypatch.setattr(mapping, "_global", lambda *_: {})
    model, verdict = mapping.best_model(job)
    assert model is wrong
    assert verdict.agreement == pytest.approx(6 / 15, abs=0.1)


def test_a_torn_model_gives_way_though_most_pairs_agree(synthetic, monkeypatch):
    job, torn = synthetic
    torn.frames[6].rig_from_world.translation += [0.5, 0.5, 0.5]
    monkeypatch.setattr(mapping, "GOOD_SHARE", 0.6)
    monkeypatch.setattr(mapping, "_incremental", lambda *_: {0: torn})
    assert mapping.best_model(job)[1] == Verdict(posed=6, agreement=1)

    monkeypatch.setattr(mapping, "_global", lambda *_: {})
    _, verdict = mapping.best_model(job)
    assert verdict.agreement > 0.6
    assert torn.images[6].name in verdict.tear


def test_a_good_model_ends_the_search(synthetic, monkeypatch, capsys):
    monkeypatch.setattr(mapping, "_global", None)
    assert mapping.best_model(synthetic[0])[1] == Verdict(posed=6, agreement=1)
    assert '"Progress", "poses", 6, 6' in capsys.readouterr().out


@pytest.mark.parametrize(
    ("verdict", "doubt"),
    [(Verdict(9, 0.4), "they fit only 40%"), (Verdict(9, 0.96, ["a", "b"]), "those of a and b")],
)
def test_doubtful_poses_come_with_a_warning(colmap_project, monkeypatch, verdict, doubt):
    def reconstruct(files, model, show):
        (colmap_project / "sparse/0").rename(model)
        return verdict

    monkeypatch.setattr(photographs, "_reconstruct", reconstruct)
    folder = shutil.copytree(colmap_project / "images", colmap_project.parent / "a/b/c/photos")
    with pytest.warns(UserWarning, match=f"finding|may be wrong, since {doubt}") as notes:
        load_capture(folder)
    assert len(notes) == 2


@pytest.mark.unsanitized
@pytest.mark.filterwarnings("ignore:.*finding the poses")
def test_photographs_from_one_place_have_no_parallax(tmp_path):
    cells = np.random.default_rng(0).integers(0, 256, (24, 30), np.uint8)
    wall = Image.fromarray(cells).resize((150, 120), Image.Resampling.BICUBIC)
    for number in range(3):
        wall.rotate(5 * number).save(tmp_path / f"turn {number}.png")
    with pytest.raises(ValueError, match="show no parallax"):
        load_capture(tmp_path)
