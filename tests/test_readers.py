"""Readers meet damaged files, and files past their limits."""

import gzip
import json
import os
import random
import struct
import sys
import zlib

import pytest

from kernelyard_testing import ROOT, captures, inputs
from kernelyard_testing.processes import run

fuzz = pytest.importorskip("tests.fuzz")


@pytest.mark.parametrize("name", fuzz.PARSERS)
def test_a_damaged_file_is_read_or_refused(name, tmp_path):
    (sound, accepts), draw, refused = fuzz.prepared(name, tmp_path), random.Random(0), 0
    assert accepts(sound)
    for _ in range(60):
        at, junk = (
            draw.randrange(len(sound)),
            draw.choice([b"", b"\xff" * 4, b"-9e99", b"\n", b"0"]),
        )
        end = draw.choice([at, at + len(junk), at + len(junk), len(sound)])
        refused += not accepts(sound[:at] + junk + sound[end:])
    assert refused


def holding(path, start=b"", size=0):
    """Zeros fill it up to `size`, and take no disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(start)
    os.truncate(path, max(size, len(start)))
    return path


def ply(encoding, rows):
    lines = "ply", f"format {encoding} 1.0", f"element vertex {rows}", "property uchar x"
    return "\n".join([*lines, "end_header", ""]).encode()


def png(side):
    """A header that claims a large picture."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT", b"IEND"]
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def oversized(folder):
    """Programs with their arguments, and what each must say."""
    spz, large = struct.Struct("<4sIIBBBB").pack, 2**34
    for name, start, size, said in [
        ("header.ply", b"ply\ncomment ", large, "longer than"),
        ("rows.ply", ply("binary_little_endian", 2**30), large, "the limit"),
        ("text rows.ply", ply("ascii", 2**30), large, "the limit"),
        ("one line.ply", ply("ascii", 5), large, "the limit"),
        ("rows.splat", b"", large, "the limit"),
        ("something else.splat", b"", 2**32, "not a .splat"),
        ("rows.spz", gzip.compress(spz(b"NGSP", 3, 2**30, 3, 12, 0, 0)), 0, "the limit"),
        ("bomb.spz", gzip.compress(spz(b"NGSP", 3, 2**27, 3, 12, 0, 0)), 0, "too many for"),
        ("meta.json", b"{", large, "the limit"),
        ("large.sog", b"PK\x03\x04", large, "cut off or damaged"),
        ("large.gltf", b"{", large, "the limit"),
        ("values.gltf", b"[" + b"[]," * 2**22, 0, "the limit"),
        (
            "large.glb",
            struct.pack("<4sIII4s", b"glTF", 2, 2**32 - 1, 2**31, b"JSON"),
            large,
            "the limit",
        ),
    ]:
        scene = holding(folder / name, start, size)
        yield "kernelyard.splat_raster", ["convert", scene, folder / "out.ply"], said

    train = ["train", "-o", folder / "out.ply"]
    yield "kernelyard.splat_raster", [*train, holding(folder / "a.json", size=large)], "the limit"
    for number, (name, start, size) in enumerate(
        [("sparse/0/points3D.txt", b"", large), ("images/01.png", png(12_000), 0)]
    ):
        holding(
            (project := captures.colmap_project(captures.still_life(), folder / str(number)))
            / name,
            start,
            size,
        )
        yield "kernelyard.splat_raster", [*train, project], "the limit"

    clip = holding(folder / "clip" / "0.png", png(12_000)).parent
    yield "kernelyard.fastblend", ["deflicker", clip, clip, "-o", folder / "out.mp4"], "pixels"

    for rows, said in [(2**22, "2 GiB"), (2**21, "cut off")]:
        images = holding(folder / str(rows) / "train-images-idx3", inputs.idx([rows, 32, 32]))
        yield "examples.classify", [images.parent, "-o", folder / "out"], said

    known = inputs.survey(folder / "known.las", 0)
    for suffix, points in [(".las", 2**31), (".las", 2**27), (".laz", 2**27)]:
        content = bytearray(inputs.survey(test := folder / f"{points}{suffix}", 1).read_bytes())
        struct.pack_into("<I", content, 107, points)
        holding(test, content)
        yield "examples.lidar", [known, "--test", test, "-o", folder / "out.las"], "it claims"


# Each program has been imported when the cap is set, a little above what that took.
CAPPED = """
import contextlib, importlib, io, json, re, resource, sys
import av, pycolmap, scipy.spatial, torch
torch.set_num_threads(1)
jobs = json.loads(sys.argv[1])
names = {name: name if name == "examples.lidar" else f"{name}.__main__" for name, _ in jobs}
programs = {name: importlib.import_module(module).main for name, module in names.items()}
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**28, used + 2**28))
for name, sys.argv[1:] in jobs:
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            programs[name]()
        except SystemExit as stop:
            said.write(str(stop))
    print(json.dumps(said.getvalue()))
"""


def test_files_past_a_limit_are_refused_in_little_memory(tmp_path):
    cases = list(oversized(tmp_path))
    jobs = json.dumps([(program, list(map(str, arguments))) for program, arguments, _ in cases])
    said = run(sys.executable, "-c", CAPPED, jobs, cwd=ROOT, CUDA_VISIBLE_DEVICES="")
    for (_, arguments, expected), line in zip(cases, said.splitlines(), strict=True):
        assert expected in json.loads(line), arguments
        assert str(tmp_path) in line
