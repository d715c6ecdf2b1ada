"""Follows the READMEs and the guides as a reader would, and runs the reference's examples."""

import importlib.metadata
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
import torch
from PIL import Image

from kernelyard.splat_raster import Recipe, save, train
from kernelyard_testing import ROOT, captures, inputs
from kernelyard_testing.processes import PLUGINS, QUICK_BUILD, copy_sources, run

READMES = ["README.md", *(f"packages/{plugin}/README.md" for plugin in PLUGINS)]
GUIDES = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/guides/*.md"))
# The other pages of the reference have only fragments.
EXAMPLES = [
    f"docs/reference/{name}.md" for name in ("pointops_rpe", "splat_raster", "splat-inference")
]
# What docs/reference/addernet-export.md gives for a torch before 2.9.
OLDER_ONNX_OPTIONS = 'dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "batch"}}'
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    assert {kind for kind, _ in found} <= {"python", "sh"}
    return [code for kind, code in found if kind == language]


def write_clips(folder):
    clips, av = inputs.pan(folder, 6), pytest.importorskip("av")
    for clip, name in zip(clips, ["original.mp4", "stylised.mp4"], strict=True):
        frames = [av.VideoFrame.from_image(Image.open(file)) for file in sorted(clip.iterdir())]
        with av.open(folder / name, "w") as video:
            stream = video.add_stream("libx264", 25, width=32, height=24)
            for frame in [*frames, None]:
                video.mux(stream.encode(frame))
    (folder / "keys").mkdir()
    shutil.copy(clips[1] / "2.png", folder / "keys")


@pytest.fixture
def clone(tmp_path, page):
    """With the files that the pages suppose their reader to have."""
    copy_sources(tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "noxfile.py", tmp_path)
    captures.colmap_project(capture := captures.still_life(), tmp_path / "capture")
    if "view-and-share" in page:
        save(tmp_path / "scene.ply", train(capture, Recipe(steps=20), progress=False))
    for seed, name in enumerate(["classified/a.laz", "raw/b.laz", "held_out.laz"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        inputs.survey(tmp_path / name, seed)
    write_clips(tmp_path)
    return tmp_path


def check_install(requirement, clone):
    """As far as the metadata. `test_install.py` does the rest."""
    if requirement == "nox":
        assert importlib.metadata.version("nox")
        return
    options = "--quiet", "--dry-run", "--no-deps", "--no-build-isolation", "--report=report.json"
    run(sys.executable, "-m", "pip", "install", *options, requirement, cwd=clone, **QUICK_BUILD)
    (found,) = json.loads((clone / "report.json").read_text())["install"]
    assert set(found.get("requested_extras", [])) <= set(found["metadata"]["provides_extra"])


def check_viewer(words, clone):
    """It serves its page at the address that it prints, and Ctrl-C ends it."""
    settings = {"cwd": clone, "env": os.environ | {"PATH": PATH}, "stdout": subprocess.PIPE}
    with subprocess.Popen([*words, "--port=0"], text=True, **settings) as viewer:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", viewer.stdout.readline())[0]
            with build_opener(ProxyHandler({})).open(address) as reply:
                assert b"<html" in reply.read()
        finally:
            viewer.send_signal(signal.SIGINT)
    assert viewer.returncode == 0


def follow(command, clone):
    match words := shlex.split(command):
        case ["pip", "install", requirement]:
            check_install(requirement, clone)
        case ["nox", *options]:  # this is one of its sessions, and the demos have their test
            listed = run(sys.executable, "-m", "nox", *options, "--list", "--json", cwd=clone)
            assert json.loads(listed)
        case ["kernelyard-splat", "view", *_]:
            check_viewer(words, clone)
        case _:
            said = run("sh", "-c", command, cwd=clone, PATH=PATH)
            if "examples.classify" in words:  # the published recipe
                assert float(re.search(r"test accuracy ([\d.]+)%", said)[1]) >= 97
            assert "-o" not in words or (clone / words[words.index("-o") + 1]).exists()


@pytest.mark.parametrize("page", [*GUIDES, *READMES, *EXAMPLES])
def test_a_page_can_be_followed(page, clone):
    program = []
    for code in blocks(page, "python"):
        if torch.__version__ < "2.9":
            code = code.replace('dynamic_shapes=({0: "batch"},)', OLDER_ONNX_OPTIONS)
        if named := re.match(r"# (\w+\.py)\n", code):
            (clone / named[1]).write_text(code)
        else:
            program.append(code)
    for line in "".join(blocks(page, "sh")).splitlines():
        for command in line.split("#")[0].split("&&"):
            follow(command, clone)
    if program:
        run(sys.executable, "-c", "\n".join(program), cwd=clone)


@pytest.mark.parametrize("page", READMES)
def test_the_links_of_a_readme_lead_somewhere(page):
    """MkDocs checks those of the manual."""
    targets = re.findall(r'(?:\]\(|src=")(?!https:)([^)"#]+)', (ROOT / page).read_text())
    assert targets
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []
