"""Fuzzes the file parsers that this project wrote. Each must read its input, or refuse it."""

import argparse
import base64
import gzip
import importlib.util
import json
import struct
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pycolmap
import torch
from examples.classify import idx
from PIL import Image

from kernelyard.splat_raster import Gaussians, Recipe, Trainer, load, load_capture, save
from kernelyard.splat_raster._captures.shots import Lens
from kernelyard.splat_raster._records.record import Entry, Record, read_record
from kernelyard.splat_raster._runtime.programs import pictures
from kernelyard.splat_raster._viewing.orbit import Orbit
from kernelyard.splat_raster._viewing.paths import read_path
from kernelyard_testing import captures, inputs

PARSERS = {}


def parser(name):
    """Registers `make(folder)`, which writes sound files and returns them with their reader."""
    return lambda make: PARSERS.setdefault(name, make)


def saved(path, **options):
    fields = (torch.rand(3, *shape) for shape in ([3], [4], [3], []))
    scene = Gaussians(*fields, sh=torch.rand(3, 1 if path.suffix == ".splat" else 4, 3))
    holds_marks = path.suffix not in (".splat", ".spz")
    save(
        path, scene.marked(antialiased=True, origin=(1, 2, 3)) if holds_marks else scene, **options
    )
    return path


for _ending in ("ply", "compressed.ply", "splat", "sog", "glb"):
    parser(_ending)(lambda folder, end=_ending: (saved(folder / f"a.{end}"), load))


@parser("checkpoint")
def checkpoint(folder):
    trainer = Trainer(captures.still_life(), Recipe(max_gaussians=3), device="cpu")
    torch.save(trainer.state_dict(), path := folder / "a.checkpoint")
    return path, load


@parser("text.ply")
def text_ply(folder):
    header, rows = saved(path := folder / "a.ply").read_bytes().split(b"end_header\n")
    rows = torch.frombuffer(bytearray(rows), dtype=torch.float32).view(3, -1).tolist()
    lines = [" ".join(f"{x:.2f}" for x in row) for row in rows]
    header = header.decode().replace("binary_little_endian", "ascii")
    path.write_text("\n".join([header + "end_header", *lines]))
    return path, load


@parser("spz")
def spz(folder):
    """Unpacked, since hardly any change to a gzip stream gets past its checksum."""

    def read(path):
        (packed := folder / "packed.spz").write_bytes(gzip.compress(path.read_bytes(), 1))
        load(packed)

    path = saved(folder / "a.spz")
    path.write_bytes(gzip.decompress(path.read_bytes()))
    return path, read


@parser("zstd.spz")
def zstd_spz(folder):
    content = bytearray(saved(path := folder / "a.spz", spz_version=4).read_bytes())
    content[14], content[16] = 3, 44  # it is antialiased, and has a record of its axes
    content[32:32] = struct.pack("<III", 0xADBE0003, 4, 6)
    path.write_bytes(content)
    return path, load


@parser("meta.json")
def sog_meta(folder):
    """With short numbers, so that changes reach more than the codebooks."""
    path = saved(folder / "meta.json")
    path.write_text(json.dumps(json.loads(path.read_text(), parse_float=lambda x: int(float(x)))))
    return path, load


@parser("sog.webp")
def sog_picture(folder):
    return saved(folder / "meta.json").with_name("quats.webp"), lambda _: load(folder / "meta.json")


@parser("gltf")
def gltf(folder):
    document = json.loads(saved(path := folder / "a.gltf").read_text())
    (buffer,) = document["buffers"]
    (folder / "a.bin").write_bytes(base64.b64decode(buffer["uri"].partition(",")[2]))
    buffer["uri"] = "a.bin"
    parent = {"children": [1], "matrix": torch.eye(4).int().flatten().tolist()}
    child = {"mesh": 0, "rotation": [1, 0, 0, 2], "scale": [1, 2, 1], "translation": [1, 2, 3]}
    path.write_text(json.dumps(document | {"nodes": [parent, child]}))
    return path, load


def small_project(folder):
    views, _, points, colors, _ = whole = captures.still_life()
    small = whole._replace(train=views[:2], test=[], points=points[:3], colors=colors[:3])
    return captures.colmap_project(small, folder) / "sparse" / "0"


def colmap(folder, name):
    model = small_project(folder)
    if name.endswith(".bin"):
        pycolmap.Reconstruction(model).write_binary(model)
    return model / name, lambda _: load_capture(folder)


for _name in (f"{n}.{end}" for n in ("cameras", "images", "points3D") for end in ("bin", "txt")):
    parser(_name)(lambda folder, name=_name: colmap(folder, name))


@parser("transforms.json")
def transforms(folder):
    small_project(folder)
    saved(folder / "points.ply")
    frame = {"file_path": "images/01.png", "transform_matrix": torch.eye(4).int().tolist()}
    lens = {"w": 64, "h": 48, "fl_x": 60, "camera_angle_y": 0.8, "cx": 34, "k1": 0.1, "p1": 0}
    whole = lens | {"camera_model": "OPENCV", "ply_file_path": "points.ply", "frames": [frame]}
    (path := folder / "transforms.json").write_text(json.dumps(whole))
    return path, load_capture


@parser("camera_path.json")
def camera_path(folder):
    camera = {"camera_to_world": torch.eye(4).int().flatten().tolist(), "fov": 50}
    whole = {"render_width": 64, "render_height": 48, "camera_type": "fisheye", "seconds": 2}
    (path := folder / "camera_path.json").write_text(json.dumps(whole | {"camera_path": [camera]}))
    return path, lambda path: read_path(path, size=None)


@parser("path.json")
def path_of_transforms(folder):
    return transforms(folder)[0], lambda path: read_path(path, size=(64, 48))


@parser("orbit.json")
def orbit(folder):
    Orbit([0, 0, -3], [0, 0, 0], [0, -1, 0], 90, 50, 1.5).save(path := folder / "a.orbit.json")
    return path, lambda path: Orbit.load(path).camera(0.3, 64, 48)


@parser("record.json")
def record(folder):
    entry = Entry("a.png", 9, "ab", True, Lens("PINHOLE", 64, 48, (60, 60, 32, 24)), torch.eye(4))
    (path := folder / "a.ply.record.json").write_text(Record(2, (0, 0, 0), [entry]).as_json("cd"))
    return path, read_record


@parser("idx")
def digits(folder):
    (folder / "train-labels-idx1-ubyte").write_bytes(inputs.idx([2], bytes(2)))
    (path := folder / "train-images-idx3-ubyte").write_bytes(inputs.idx([2, 3, 3], bytes(18)))
    return path, lambda _: idx.read_part(folder, "train")


def animation(path, dtype):
    def read(path):
        for picture in pictures.frames_in(path, max_pixels=2**16):
            picture.decode()

    first, *rest = (Image.fromarray(x.numpy()) for x in torch.rand(3, 4, 6).mul(1.4).to(dtype))
    first.save(path, save_all=True, append_images=rest)
    return path, read


parser("tif")(lambda folder: animation(folder / "a.tif", torch.float32))
parser("png")(lambda folder: animation(folder / "a.png", torch.uint8))


def film(path):
    """Of an EXR, this project reads the table of its blocks."""
    from kernelyard.splat_raster._runtime.programs import decoding, picture_files

    def read(path):
        with pictures.open_picture(path, max_pixels=2**16) as picture:
            picture.samples()

    storage, pixels = decoding.Storage(path.suffix[1:], 16), torch.rand(20, 6, 4).numpy()
    path.write_bytes(picture_files.PICTURE_FORMATS[storage.format].encode(pixels, storage, b""))
    return path, read


for _ending in ("exr", "dpx") if importlib.util.find_spec("av") else ():
    parser(_ending)(lambda folder, end=_ending: film(folder / f"a.{end}"))


def container(path):
    """Only the container's structure is read by this project. The frames are FFmpeg's work."""
    from kernelyard.splat_raster._runtime.programs import truncation, video

    with video.creating_video(path) as file:
        stream = file.add_stream("mpeg4", 25, width=16, height=16)
        file.mux(stream.encode(video.av.VideoFrame.from_image(Image.new("RGB", (16, 16)))))
        file.mux(stream.encode(None))
    return path, truncation.require_whole


for _ending in ("mkv", "avi", "mp4") if importlib.util.find_spec("av") else ():
    parser(_ending)(lambda folder, end=_ending: container(folder / f"a.{end}"))


def prepared(name, folder):
    """Sound content, and a function that says whether some content is accepted."""
    torch.manual_seed(0)
    path, read = PARSERS[name](folder)

    def accepts(content):
        path.write_bytes(content)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)
                read(path)
        except (ValueError, OSError, SystemExit) as refusal:
            if str(folder) not in str(refusal):
                raise AssertionError("a refusal must name the file") from refusal
            return False
        return True

    return path.read_bytes(), accepts


def fuzz(name, seconds, findings):
    import atheris

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        for folder in (files := Path(temporary, "files"), corpus := Path(temporary, "corpus")):
            folder.mkdir()
        sound, accepts = prepared(name, files)
        assert accepts(sound)  # which also imports the parser
        (corpus / "sound").write_bytes(sound)
        ours = ("kernelyard.splat_raster._", "examples.classify.idx")
        for module in [module for n, module in sys.modules.items() if n.startswith(ours)]:
            for value in vars(module).values():
                if getattr(value, "__module__", None) == module.__name__:
                    for function in [value, *(vars(value).values() if type(value) is type else ())]:
                        if hasattr(function, "__code__"):
                            atheris.instrument_func(function)
        limits = [f"-max_total_time={seconds}", "-timeout=10", "-malloc_limit_mb=512"]
        report = [f"-artifact_prefix={findings / name}-", "-verbosity=0", "-print_final_stats=1"]
        atheris.Setup(
            [name, str(corpus), *limits, *report], lambda content: accepts(content) and None
        )
        atheris.Fuzz()


def main():
    options = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    options.add_argument("parsers", nargs="*", help=f"any of {', '.join(PARSERS)}")
    options.add_argument("--seconds", type=int, default=60, help="for each (60)")
    options.add_argument("--findings", type=Path, default=Path(".nox", "findings"))
    given = options.parse_args()
    given.findings.mkdir(parents=True, exist_ok=True)
    if len(given.parsers) == 1:
        fuzz(given.parsers[0], given.seconds, given.findings)
    shared = [f"--seconds={given.seconds}", f"--findings={given.findings}"]
    failed = []
    for name in given.parsers or PARSERS:  # libFuzzer ends its process
        print(f"fuzzing {name}", flush=True)
        failed += [name] * bool(
            subprocess.call([sys.executable, "-m", "tests.fuzz", name, *shared])
        )
    sys.exit(f"failed: {', '.join(failed)}; see {given.findings}" if failed else 0)


if __name__ == "__main__":
    main()
