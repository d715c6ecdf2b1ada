import io
import json
import math
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.splat_raster import Gaussians, load, save
from kernelyard_testing import assert_near, shared_file


def webp(pixels, width=4):
    array = np.zeros((max(4, math.ceil(len(pixels) / width)) * width, 4), np.uint8)
    array[: len(pixels)] = pixels
    content = io.BytesIO()
    Image.fromarray(array.reshape(-1, width, 4)).save(content, "WEBP", lossless=True, exact=True)
    return content.getvalue()


def one_gaussian(**changes):
    """The files of a scene that is written out by the format's rules, by their names."""
    codebook = [n / 100 for n in range(256)]
    meta = {
        "version": 2,
        "count": 1,
        "model": "antialiased",
        "means": {"mins": [-1, 0, 0], "maxs": [0, 2, 65.535], "files": ["l", "u"]},
        "scales": {"codebook": codebook, "files": ["s"]},
        "quats": {"files": ["q"]},
        "sh0": {"codebook": codebook[::-1], "files": ["c"]},
        "shN": {"count": 300, "bands": 1, "codebook": codebook, "files": ["palette", "labels"]},
    }
    entries = [[0, 0, 0, 255]] * 900
    entries[3 * 258 : 3 * 259] = [[1, 2, 3, 255], [4, 5, 6, 255], [7, 8, 9, 255]]
    files = {
        "l": webp([[0, 255, 244, 255]]),
        "u": webp([[0, 255, 1, 255]]),
        "s": webp([[10, 20, 30, 255]]),
        "q": webp([[255, 128, 128, 254]]),
        "c": webp([[255, 155, 55, 51]]),
        "palette": webp(entries, width=192),
        "labels": webp([[2, 1, 0, 255]]),
    }
    meta |= {key: value for key, value in changes.items() if key not in files}
    files |= {key: value for key, value in changes.items() if key in files}
    return {"meta.json": json.dumps(meta).encode(), **files}


def unzipped(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder / "meta.json"


def zipped(folder, files, prefix="", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(folder / "a.sog", "w", method) as archive:
        for name, content in files.items():
            archive.writestr(prefix + name, content)
    return folder / "a.sog"


@pytest.mark.parametrize("store", [unzipped, zipped, lambda *given: zipped(*given, "folder/")])
def test_the_meaning_of_the_pixels(tmp_path, store):
    scene = load(store(tmp_path, one_gaussian()))
    assert scene.antialiased
    assert_near(scene.means[0], torch.tensor([1 - math.e, math.e**2 - 1, math.e**0.5 - 1]))
    assert_near(scene.scales[0], torch.tensor([0.1, 0.2, 0.3]))
    assert_near(scene.quats[0], torch.tensor([1, 0, 1, 0]) * math.sqrt(0.5), 5e-3)
    assert_near(scene.opacities.sigmoid(), torch.tensor([0.2]))
    assert_near(scene.sh[0], torch.tensor([[0, 100, 200], [1, 2, 3], [4, 5, 6], [7, 8, 9]]) / 100)


def test_an_unknown_model_is_named(tmp_path):
    with pytest.warns(UserWarning, match="its model 'surfels' is not known"):
        assert not load(zipped(tmp_path, one_gaussian(model="surfels"))).antialiased


def test_playcanvas_file():
    scene = load(shared_file("data/splat_raster/scenes/playbot_sog/meta.json"))
    assert scene.sh.shape == (3000, 9, 3)
    first = torch.cat([scene.means[0], scene.quats[0], scene.scales[0], scene.sh[0, 0]])
    expected = [-1.0055, -0.0214, -1.0019, 0.6572, 0.1747, 0.2912, 0.6729]
    expected += [-7.7068, -4.8931, -4.2494, -1.3559, -1.3728, -1.3]
    assert_near(first, torch.tensor(expected), 1e-4)


def test_many_gaussians_share_a_palette(tmp_path):
    """Each has one of 200 sets of harmonics, nearly, and a place on the x axis that tells which."""
    count, kinds = 20_000, torch.randn(200, 4, 3)
    means = torch.nn.functional.pad(torch.linspace(0, 1, count)[:, None], (0, 2))
    sh = kinds[torch.randint(200, [count])] + 0.003 * torch.randn(count, 4, 3)
    scales, opacities = 0.1 + torch.rand(count, 3), torch.rand(count).round()
    scales[0] = 1e6
    save(tmp_path / "meta.json", Gaussians(means, torch.randn(count, 4), scales, opacities, sh=sh))
    assert json.loads((tmp_path / "meta.json").read_text())["shN"]["count"] <= 4096
    again = load(tmp_path / "meta.json")
    order = again.means[:, 0].argsort()
    assert (again.sh[order] - sh).abs().mean() < 0.01
    assert (again.scales[order] - scales.log()).abs().max() < 0.01


DAMAGED = {
    "expected SOG version 2, got 1": {"version": 1},
    "count: expected an integer": {"count": "1"},
    "the limit is 268435456": {"count": 2**30},
    "too many for": {"count": 2**27},
    "means: l: it is 4x4, but needs 17 pixels": {"count": 17},
    "scales: s: it is 1024x1024, but needs 1 pixels": {"s": webp(np.zeros((2**20, 4)), 1024)},
    "scales: s has 1000000 bytes; the limit": {"s": bytes(10**6)},
    "meta.json has 2|it has 2": {"padding": " " * 2**21},
    "sh0: c: it is not a picture": {"c": b"<html>"},
    "sh0: codebook: expected 256 finite numbers": {"sh0": {"codebook": [math.nan] * 256}},
    "quats: damaged: expected alphas of 252": {"q": webp([[0, 0, 0, 3]])},
    "a label is past the 300 centroids": {"labels": webp([[44, 1, 0, 255]])},
    "expected a width of 192, got 200": {"palette": webp(np.zeros((1000, 4)), 200)},
    "it needs the file 'x' beside it|the zip has no 'x'": {"quats": {"files": ["x"]}},
}


@pytest.mark.parametrize("store", [unzipped, zipped])
@pytest.mark.parametrize("message", DAMAGED)
def test_damaged_files(tmp_path, store, message):
    path = store(tmp_path, one_gaussian(**DAMAGED[message]))
    with pytest.raises(ValueError, match=f"{path.name}: .*({message})"):
        load(path)


def test_damaged_zips(tmp_path):
    path = zipped(tmp_path, one_gaussian(), method=zipfile.ZIP_BZIP2)
    with pytest.raises(ValueError, match="a method other than deflate"):
        load(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"a\.sog: the zip is cut off"):
        load(path)


@pytest.mark.parametrize("name", ["../q", "..\\q", "{folder}/q", "file://{folder}/q", "link"])
def test_files_outside_the_folder_are_not_read(tmp_path, name):
    files = one_gaussian(quats={"files": [name.format(folder=tmp_path)]})
    (tmp_path / "q").write_bytes(files["q"])
    path = unzipped(tmp_path / "scene", files)
    path.with_name("link").symlink_to(tmp_path / "q")
    with pytest.raises(ValueError, match="only files inside its own folder are read"):
        load(path)
