import json
import math
import struct
import tracemalloc
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from kernelyard.splat_raster import Cameras, Gaussians, load, render, save
from kernelyard.splat_raster._formats import gltf_files
from kernelyard.splat_raster._formats.source import Source
from kernelyard_testing import assert_near, shared_file

KHR = "KHR_gaussian_splatting"
CODES = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "f4": 5126}


def one_gaussian(folder):
    """A document that is written out by the format's rules. Its buffer is put in the folder."""
    columns = {
        "POSITION": np.array([1, 2, 3], "f4"),
        f"{KHR}:ROTATION": np.array([-128, 0, 0, 127], "i1"),
        f"{KHR}:SCALE": np.array([1, 2, 300], "u2"),
        f"{KHR}:OPACITY": np.array([51], "u1"),
        f"{KHR}:SH_DEGREE_0_COEF_0": np.array([1, 2, 3], "f4"),
        **{f"{KHR}:SH_DEGREE_1_COEF_{n}": np.full(3, n + 1, "f4") for n in range(3)},
    }
    (folder / "my data.bin").write_bytes(
        bytes(8) + b"".join(x.tobytes().ljust(16, b"\0") for x in columns.values())
    )
    accessors = [
        {
            "bufferView": 0,
            "byteOffset": 16 * number,
            "count": 1,
            "type": {1: "SCALAR", 3: "VEC3", 4: "VEC4"}[len(x)],
            "componentType": CODES[x.dtype.str[1:]],
            "normalized": x.itemsize == 1,
        }
        for number, x in enumerate(columns.values())
    ]
    attributes = {name: number for number, name in enumerate(columns)}
    return {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [
            {"primitives": [{"mode": 0, "attributes": attributes, "extensions": {KHR: {}}}]}
        ],
        "accessors": accessors,
        "bufferViews": [{"buffer": 0, "byteOffset": 8, "byteLength": 128}],
        "buffers": [{"uri": "my%20data.bin", "byteLength": 136}],
    }


def read(folder, document):
    (folder / "a.gltf").write_text(json.dumps(document))
    return load(folder / "a.gltf")


def scene(count=200):
    means, quats, opacities = torch.randn(count, 3), torch.randn(count, 4), torch.rand(count)
    sh = 0.3 * torch.randn(count, 16, 3)
    return Gaussians(means, quats, 0.02 + 0.3 * torch.rand(count, 3), opacities, sh=sh)


def test_the_meaning_of_the_attributes(tmp_path):
    found = read(tmp_path, one_gaussian(tmp_path))
    assert found.means.tolist() == [[-1, -2, 3]]
    assert found.quats.tolist() == [[1, 1, 0, 0]]
    assert_near(found.scales.exp(), torch.tensor([[1.0, 2, 300]]))
    assert_near(found.opacities.sigmoid(), torch.tensor([0.2]))
    assert found.sh[0].tolist() == [[1, 2, 3], [-1] * 3, [2] * 3, [-3] * 3]


def test_a_glb_is_laid_out_by_the_rules(tmp_path):
    save(tmp_path / "a.glb", original := scene())
    content = (tmp_path / "a.glb").read_bytes()
    magic, version, total, length, tag = struct.unpack_from("<4sIII4s", content)
    assert (magic, version, total, length % 4, tag) == (b"glTF", 2, len(content), 0, b"JSON")
    assert struct.unpack_from("<I4s", content, 20 + length) == (200 * 59 * 4, b"BIN\0")
    document = json.loads(content[20 : 20 + length])
    assert document["extensionsUsed"] == [KHR]
    turned = original.means * torch.tensor([-1, -1, 1])
    assert document["accessors"][0]["max"] == turned.amax(0).tolist()
    assert list(struct.unpack_from("<3f", content, 28 + length)) == turned[0].tolist()


@pytest.mark.parametrize("stretch", [(2, 2, 2), (-1, 1, 1), (-2, 2, 2), (1, 1.5, 0.5)])
def test_nodes_move_gaussians_and_their_harmonics(tmp_path, stretch):
    """A camera that is moved with the scene sees the same picture."""
    is_even = abs(stretch[0]) == stretch[1]
    original = scene() if is_even else scene()._replace(sh=torch.rand(200, 1, 3))
    save(tmp_path / "a.gltf", original)
    document = json.loads((tmp_path / "a.gltf").read_text())
    angle = 0.0 if stretch[0] == -1 else 0.7
    cos, sin = math.cos(angle), math.sin(angle)
    parent = torch.tensor([[cos, -sin, 0, 4], [sin, cos, 0, 5], [0, 0, 1, 6], [0, 0, 0, 1]])
    turn = [math.sin(angle / 2), 0, 0, math.cos(angle / 2)]
    document["nodes"] = [
        {"matrix": parent.T.flatten().tolist(), "children": [1]},
        {"mesh": 0, "rotation": turn, "scale": stretch},
    ]
    child = torch.tensor([[1, 0, 0, 0], [0, cos, -sin, 0], [0, sin, cos, 0], [0, 0, 0, 1]])
    half_turn = torch.tensor([-1.0, -1, 1, 1]).diag()
    matrix = half_turn @ parent @ child @ torch.tensor([*stretch, 1.0]).diag() @ half_turn
    camera = Cameras.look_at([1, 2, -5], [0, 0, 0], 40, 32, 32)
    moved = camera._replace(viewmats=camera.viewmats @ matrix.inverse())
    found = read(tmp_path, document)
    assert_near(render(found, moved).colors, render(original, camera).colors, 5e-3)


def test_several_primitives_and_what_is_not_read(tmp_path):
    document = one_gaussian(tmp_path)
    (first,) = primitives = document["meshes"][0]["primitives"]
    plain = dict(list(first["attributes"].items())[:5])
    linear = {KHR: {"colorSpace": "lin_rec709_display"}}
    primitives += [{"attributes": plain | {"_LABEL": 3}, "extensions": linear}, {"mode": 4}]
    with pytest.warns(UserWarning, match="lin_rec709|not Gaussians|not read: _LABEL") as notes:
        found = read(tmp_path, document)
    assert len(notes) == 3
    assert found.sh[:, :, 0].tolist() == [[1, -1, 2, -3], [1, 0, 0, 0]]


def test_a_far_node_becomes_the_origin(tmp_path):
    document = one_gaussian(tmp_path)
    document["nodes"][0]["translation"] = [4e6 + 0.1, 0, 7]
    with pytest.warns(UserWarning, match="float32 cannot hold"):
        found = read(tmp_path, document)
    assert (found.origin, found.means.tolist()) == ((-4e6 - 0.1, 0, 7), [[-1, -2, 3]])


def test_another_tools_files():
    with pytest.warns(UserWarning, match="colorSpace"):
        text, binary = (
            load(shared_file(f"data/splat_raster/scenes/khr_conformance_matrix.{ending}"))
            for ending in ("gltf", "glb")
        )
    assert text.sh.shape == (15, 16, 3)
    assert torch.equal(text.sh, binary.sh)


DAMAGED = [
    ("expected glTF version 2", ["asset", "version"], "1.0"),
    ("extensions that are not read: KHR_draco", ["extensionsRequired"], ["KHR_draco"]),
    ("not a file of Gaussians", ["meshes", 0, "primitives", 0, "extensions"], {}),
    ("have no POSITION", ["meshes", 0, "primitives", 0, "attributes"], {}),
    ("its own ancestor", ["nodes", 0, "children"], [0]),
    ("meshes: it has 1, and none is -1", ["nodes", 0, "mesh"], -1),
    ("node 0: scale: expected 3 finite", ["nodes", 0, "scale"], [1, 1, math.inf]),
    ("more primitives than the limit", ["meshes", 0, "primitives"], [{}] * 5000),
    ("POSITION: cut off: an accessor needs", ["accessors", 0, "count"], 2**40),
    ("differ in length", ["accessors", 0, "count"], 2),
    ("sparse", ["accessors", 0, "sparse"], {}),
    ("expected the type VEC3", ["accessors", 0, "type"], "VEC4"),
    ("byteStride: expected an integer from 12", ["bufferViews", 0, "byteStride"], 0),
    ("cut off: a buffer view needs 137 bytes", ["bufferViews", 0, "byteLength"], 129),
    ("only files inside its own folder", ["buffers", 0, "uri"], "%2E%2E/my%20data.bin"),
    ("only files inside its own folder", ["buffers", 0, "uri"], "file:my%20data.bin"),
    ("base64 is damaged", ["buffers", 0, "uri"], "data:;base64,é"),
]


@pytest.mark.parametrize(("message", "place", "value"), DAMAGED, ids=[x[0] for x in DAMAGED])
def test_damaged_files(tmp_path, message, place, value):
    part = document = one_gaussian(tmp_path)
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = value
    with pytest.raises(ValueError, match=rf"a\.gltf: .*{message}"):
        read(tmp_path, document)


def test_a_long_buffer_inside_the_text_is_held_once(tmp_path, monkeypatch):
    monkeypatch.setattr(gltf_files, "_BASE64_RUN", 4096)
    gaussians, path = scene(5000), tmp_path / "a.gltf"
    for name in ("a.glb", "a.gltf"):
        save(tmp_path / name, gaussians)
    expected = load(tmp_path / "a.glb")

    with path.open("rb") as file, ExitStack() as opened:
        tracemalloc.start()
        opened.callback(tracemalloc.stop)
        gltf_files.Asset(Source(path, file), opened).accessor(0, 3)
        assert tracemalloc.get_traced_memory()[1] < 1.2 * path.stat().st_size

    text = path.read_text()
    for spelling in (text, text.replace("/", "\\/")):
        path.write_text(spelling)
        assert all(map(torch.equal, load(path)[:4], expected[:4]))
        assert torch.equal(load(path).sh, expected.sh)
    path.write_text(text.replace("base64,", "base64,A"))
    with pytest.raises(ValueError, match="base64 is damaged"):
        load(path)


def test_a_mesh_that_is_shown_too_often_is_refused(tmp_path):
    save(tmp_path / "a.gltf", scene(5000)._replace(sh=torch.rand(5000, 1, 3)))
    document = json.loads((tmp_path / "a.gltf").read_text())
    document["nodes"] = [{"children": list(range(1, 201))}] + [{"mesh": 0}] * 200
    with pytest.raises(ValueError, match="it claims 1000000 Gaussians, too many for"):
        read(tmp_path, document)
