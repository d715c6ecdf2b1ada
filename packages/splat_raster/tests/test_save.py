import gzip
import re
import struct

import pytest
import torch

from kernelyard.splat_raster import Cameras, Gaussians, load, render, save
from kernelyard_testing import assert_near, shared_file

ENDINGS = [".ply", ".compressed.ply", ".splat", ".spz", ".sog", "/meta.json", ".glb", ".gltf"]
SCENES = "data/splat_raster/scenes/banana_trained"


def scene(count=700, degree=3):
    shapes = (count, 3), (count, 4), (count, 3), (count,), (count, (degree + 1) ** 2, 3)
    means, quats, scales, opacities, sh = map(torch.randn, shapes)
    return Gaussians(
        means,
        quats,
        0.3 * scales - 2.5,
        opacities,
        sh=0.2 * sh,
        log_scales=True,
        logit_opacity=True,
    )


def psnr(one, other, eye=(1, 2, -5), target=(0, 0, 0), **options):
    camera = Cameras.look_at(eye, target, 150, 128, 96)
    images = [render(gaussians, camera, **options).colors for gaussians in (one, other)]
    assert images[0].std() > 0.05
    return -10 * (images[0] - images[1]).square().mean().log10()


@pytest.fixture
def through(tmp_path):
    def through(ending, gaussians):
        save(tmp_path / f"scene{ending}", gaussians)
        return load(tmp_path / f"scene{ending}")

    return through


@pytest.mark.parametrize(("count", "degree"), [(0, 3), (1, 0), (20_000, 3), (5, 4), (5, 6)])
def test_a_ply_is_exact(through, device, count, degree):
    original = scene(count, degree)
    original.opacities[:1] = torch.inf
    for before, after in zip(original, through(".PLY", original.to(device)), strict=True):
        assert torch.equal(before, after) if torch.is_tensor(before) else before == after


@pytest.mark.parametrize("ending", ENDINGS[1:])
@pytest.mark.parametrize("count", [0, 1, 256, 700])
def test_quantised_formats_render_alike(through, ending, count):
    original = scene(count, 0 if ending == ".splat" else 3)
    again = through(ending, original)
    assert len(again.means) == count
    if count:
        assert again.sh.shape == original.sh.shape
        assert_near(again.means.sort(0).values, original.means.sort(0).values, 2e-3)
    assert count < 256 or psnr(original, again) > 37


@pytest.mark.parametrize("ending", ENDINGS)
def test_any_way_to_give_gaussians(through, ending):
    raw = scene(degree=0)
    opacities = raw.opacities.sigmoid().index_put([torch.arange(2)], torch.tensor([0.0, 1.0]))
    plain = Gaussians(raw.means, raw.quats, raw.scales.exp(), opacities, colors=torch.rand(700, 3))
    again = through(ending, plain)
    assert again.opacities.isfinite().all()
    assert psnr(plain, again) > 37


def test_harmonics_in_two_parts(through):
    whole = scene()
    parts = whole._replace(sh=whole.sh[:, :1], sh_rest=whole.sh[:, 1:])
    assert torch.equal(through(".ply", parts).sh, whole.sh)


@pytest.mark.parametrize("ending", ENDINGS[1:])
def test_what_a_format_cannot_hold_is_said(through, ending):
    original = scene(degree=4)
    original.means[3, 0], original.quats[4], original.opacities[5] = torch.nan, 0, torch.inf
    with pytest.warns(UserWarning, match="harmonics above|2 Gaussians are not finite") as notes:
        again = through(ending, original)
    assert (len(notes), len(again.means)) == (2, 698)
    assert again.means.isfinite().all()


def test_spz_trades_fraction_bits_for_reach(through):
    far = scene()._replace(means=3000 * torch.randn(700, 3))
    assert_near(through(".spz", far).means, far.means, 1e-6)


@pytest.mark.parametrize("kind", [".compressed.ply", ".splat", ".v2.spz", ".v3.spz", ".v4.spz"])
def test_other_tools_files_render_alike(through, kind):
    plain, other = (load(shared_file(SCENES + ending)) for ending in (".ply", kind))
    centre = plain.means.median(0).values
    view = {"eye": centre - torch.tensor([0, 0, 5]), "target": centre}
    view["sh_degree"] = 0 if kind == ".splat" else 3
    theirs = psnr(plain, other, **view)
    assert theirs > (27 if kind == ".v2.spz" else 34)  # that one has no bits for a small w
    own = through(re.sub(r"\.v\d", "", kind), plain._replace(sh=plain.sh[:, : other.sh.shape[1]]))
    assert psnr(plain, own, **view) > theirs - 1


def test_our_spz_has_the_makers_bytes(tmp_path):
    """They round harmonics more coarsely, and those come last."""
    save(tmp_path / "own.spz", load(shared_file(f"{SCENES}.ply")))
    files = tmp_path / "own.spz", shared_file(f"{SCENES}.v3.spz")
    own, theirs = (gzip.decompress(file.read_bytes())[: 16 + 20 * 4000] for file in files)
    assert sum(a != b for a, b in zip(own, theirs, strict=True)) < 40


def spz(count, body=b"", version=3, degree=0):
    return gzip.compress(struct.pack("<4sIIBBBB", b"NGSP", version, count, degree, 12, 0, 0) + body)


def spz4(count, raw_sizes, stream):
    header = struct.pack("<4sIIBBBBI12x", b"NGSP", 4, count, 0, 12, 0, len(raw_sizes), 32)
    return header + b"".join(struct.pack("<QQ", len(stream), n) for n in raw_sizes) + stream * 5


DAMAGED = [
    ("a.splat", bytes(33), "1 bytes follow 1 rows"),
    ("a.splat", b"<html>, and not a scene at all.." * 3, "not a .splat"),
    ("a.spz", b"", "not an .spz file"),
    ("a.spz", spz(2, bytes(39)), "claims more than it holds"),
    ("a.spz", spz(2, bytes(40))[:-5], "cut off or damaged"),
    ("a.spz", spz(2, bytes(40))[:-8] + bytes(8), "cut off or damaged"),
    ("a.spz", spz(10**8), "too many for"),
    ("a.spz", spz(2**32 - 1), "the limit is"),
    ("a.spz", spz(1, version=9), "version 2, 3 or 4, got 9"),
    ("a.spz", spz(1, degree=200), "degree 200"),
    ("a.spz", spz4(1, [9, 1, 3, 3, 5], b"x"), "do not have the sizes"),
    ("a.spz", spz4(1, [9, 1, 3, 3, 4], b"no zstd here"), "damaged"),
    ("a.ply.gz", gzip.compress(b"ply\n" * 9), "unpack it first"),
]


@pytest.mark.parametrize(("name", "content", "message"), DAMAGED, ids=[x[2] for x in DAMAGED])
def test_damaged_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        load(tmp_path / name)


def test_a_failure_leaves_the_old_file(tmp_path):
    (path := tmp_path / "scene.spz").write_bytes(b"old")
    for change, message in [
        ({"means": torch.full((700, 3), 1e9)}, "means: .spz holds coordinates"),
        ({"quats": torch.ones(699, 4)}, r"quats: expected shape \[700, 4\]"),
        ({"means": torch.ones(2, 700, 3)}, r"means: expected shape \[700, 3\]"),
        ({"sh": None}, "colors, sh: expected exactly one"),
    ]:
        with pytest.raises(ValueError, match=message):
            save(path, scene()._replace(**change))
    with pytest.raises(ValueError, match="expected a name that ends in"):
        save(tmp_path / "scene.obj", scene())
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]
