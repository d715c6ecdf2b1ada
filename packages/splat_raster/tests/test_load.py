import math
import re

import numpy as np
import pytest
import torch

from kernelyard.splat_raster import load
from kernelyard_testing import assert_near, shared_file

TYPES = {"f4": "float", "f8": "double", "u4": "uint", "u1": "uchar"}
ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


def ply(elements, encoding="binary_little_endian", newline="\n"):
    """The bytes of a file, from {element: {property: values}}."""
    header, body = ["ply", f"format {encoding} 1.0", "comment café"], b""
    for element, columns in elements.items():
        codes = {name: values.dtype.str[1:] for name, values in columns.items()}
        table = np.rec.fromarrays(
            list(columns.values()),
            dtype=[(n, ORDERS[encoding] + code) for n, code in codes.items()],
        )
        header += [f"element {element} {len(table)}"]
        header += [f"property {TYPES[code]} {name}" for name, code in codes.items()]
        text = "".join(" ".join(map(str, row)) + newline for row in table.tolist())
        body += text.encode() if encoding == "ascii" else table.tobytes()
    return newline.join([*header, "end_header", ""]).encode() + body


def plain_columns(count=5, rest=9, dtype="f4"):
    numbered = {"f_dc": 3, "f_rest": rest, "scale": 3, "rot": 4}
    names = [
        *"xyz",
        "nx",
        "opacity",
        *(f"{n}_{i}" for n, size in numbered.items() for i in range(size)),
    ]
    random = np.random.default_rng(0)
    return {
        str(n): random.normal(size=count).astype("f4").astype(dtype)
        for n in random.permutation(names)
    }


def compressed_elements(count=300, colored=True):
    """In the second chunk, every range is ten times that of the first."""
    axes = [*"xyz", "scale_x", "scale_y", "scale_z", *"rgb" * colored]
    chunk = {
        f"{end}_{a}": np.array([v, 10 * v], "f4")
        for end, v in (("min", -1), ("max", 3))
        for a in axes
    }
    words = {
        "packed_position": 2047 << 21 | 0 << 11 | 2047,
        "packed_rotation": 2 << 30 | 1023 << 20 | 512 << 10 | 512,
        "packed_scale": 0 << 21 | 1023 << 11 | 0,
        "packed_color": 255 << 24 | 0 << 16 | 51 << 8 | 255,
    }
    return {
        "chunk": chunk,
        "vertex": {name: np.full(count, word, "u4") for name, word in words.items()},
    }


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "scene.ply").write_bytes(content)
        return load(tmp_path / "scene.ply")

    return read


@pytest.mark.parametrize("encoding", ORDERS)
@pytest.mark.parametrize(
    ("count", "rest", "dtype", "newline"),
    [(5, 9, "f4", "\n"), (1, 0, "f8", "\r\n"), (3, 72, "f4", "\n"), (0, 45, "f4", "\n")],
)
def test_plain_files(read, encoding, count, rest, dtype, newline):
    columns = plain_columns(count, rest, dtype)
    scene = read(ply({"vertex": columns}, encoding, newline))
    assert (scene.log_scales, scene.logit_opacity) == (True, True)
    assert scene.sh.shape == (count, 1 + rest // 3, 3)
    expected = {"z": scene.means[:, 2], "rot_1": scene.quats[:, 1], "scale_2": scene.scales[:, 2]}
    expected |= {"opacity": scene.opacities, "f_dc_1": scene.sh[:, 0, 1]}
    if rest:
        expected[f"f_rest_{2 * rest // 3 + 1}"] = scene.sh[:, 2, 2]
    for name, actual in expected.items():
        assert actual.dtype == torch.float32
        assert actual.tolist() == columns[name].tolist()


@pytest.mark.parametrize("colored", [False, True])
def test_compressed_files(read, colored):
    elements = compressed_elements(colored=colored)
    elements["vertex"]["packed_color"][1] -= 255
    elements["sh"] = {f"f_rest_{i}": np.full(300, 255 * (i == 5), "u1") for i in range(9)}
    scene = read(ply(elements))
    assert_near(scene.means[[255, 256]], torch.tensor([[3.0, -1, 3], [30, -10, 30]]))
    assert_near(scene.scales[0], torch.tensor([-1.0, 3, -1]))
    assert_near(scene.quats[0], torch.tensor([1, 0, 1, 0]) * math.sqrt(0.5), 2e-3)
    rgb = torch.tensor([3, -1, -0.2] if colored else [1, 0, 0.2])
    assert_near(0.5 + 0.28209479 * scene.sh[0, 0], rgb)
    assert scene.sh[0, 1:].tolist() == [[-4, -4, -4], [-4, -4, -4], [-4, 4, -4]]
    assert scene.opacities.isfinite().all()
    assert_near(scene.opacities[:2].sigmoid(), torch.tensor([1.0, 0.0]))


def test_flat_gaussians_get_a_third_scale(read):
    columns = plain_columns()
    del columns["scale_2"]
    assert read(ply({"vertex": columns})).scales[:, 2].tolist() == [-20] * 5


def test_the_guitar_keeps_every_gaussian():
    scene = load(shared_file("data/splat_raster/scenes/guitar.compressed.ply"))
    assert scene.sh.shape == (90_854, 1, 3)
    assert all(x.isfinite().all() for x in scene if torch.is_tensor(x))
    assert (scene.opacities.abs() > 13).sum() == 667


def test_one_scene_in_both_forms():
    folder = "data/splat_raster/scenes"
    plain, small = (
        load(shared_file(f"{folder}/banana_trained{kind}.ply")) for kind in ("", ".compressed")
    )
    pairs = torch.cdist(small.means.double(), plain.means.double()).argmin(1)  # it is reordered
    turns = torch.nn.functional.normalize(plain.quats[pairs], dim=1)
    errors = [
        (small.scales - plain.scales[pairs]).abs().amax(1),
        (small.opacities.sigmoid() - plain.opacities[pairs].sigmoid()).abs(),
        (small.sh - plain.sh[pairs]).abs().amax((1, 2)),
        1 - (small.quats * turns).sum(1).abs(),
    ]
    assert all(error.quantile(0.95) < 0.035 for error in errors)


GOOD = ply({"vertex": plain_columns()})
TEXT = ply({"vertex": plain_columns()}, "ascii")
DAMAGED = {
    "not a PLY file": b"",
    "the header is cut off": GOOD[: GOOD.index(b"property")],
    "longer than": b"ply\n" + b"comment\n" * 200_000,
    "cut off after 4 of 5 'vertex' rows": GOOD[:-1],
    "cut off after 5 of 999999999999 'vertex' rows": GOOD.replace(
        b"vertex 5", b"vertex 999999999999"
    ),
    "cut off after 5 of 6 'vertex' rows": TEXT.replace(b"vertex 5", b"vertex 6"),
    "a 'vertex' row is damaged": TEXT[:-9] + b" oops\n",
    "this line of the header: b'element vertex -5'": GOOD.replace(b"vertex 5", b"vertex -5"),
    "this line of the header: b'property float x'": GOOD.replace(b"float nx", b"float x"),
    "has a list property": GOOD.replace(b"float nx", b"list uchar int nx"),
    "it has no 'vertex' element": GOOD.replace(b"element vertex", b"element face"),
    "it has no rot_0, rot_1": ply({"vertex": {axis: np.zeros(3, "f4") for axis in "xyz"}}),
    "f_rest properties, got 6": ply({"vertex": plain_columns(rest=6)}),
    "600 vertices need a chunk for each 256, got 2": ply(compressed_elements(600)),
    "'sh' row for each of 300": ply(
        {**compressed_elements(), "sh": {"f_rest_0": np.zeros(2, "u1")}}
    ),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_damaged_files(read, message):
    with pytest.raises(ValueError, match=rf"scene\.ply: .*{re.escape(message)}"):
        read(DAMAGED[message])
