"""Every code block of the READMEs."""

import importlib.metadata
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from kernelyard_testing import ROOT, captures, inputs
from kernelyard_testing.processes import PLUGINS, QUICK_BUILD, copy_sources, run

READMES = {"top": ROOT / "README.md"} | {p: ROOT / "packages" / p / "README.md" for p in PLUGINS}


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", READMES[page].read_text(), re.DOTALL | re.MULTILINE)
    assert {kind for kind, _ in found} <= {"python", "sh"}
    return [code for kind, code in found if kind == language]


@pytest.fixture
def clone(tmp_path):
    """With the files that the READMEs suppose their reader to have."""
    copy_sources(tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "noxfile.py", tmp_path)
    captures.colmap_project(captures.still_life(), tmp_path / "capture")
    (tmp_path / "tiles").mkdir()
    for seed, name in enumerate(["known", "held_out"]):
        inputs.survey(tmp_path / "tiles" / f"{name}.laz", seed)
    clips, av = inputs.pan(tmp_path, 6), pytest.importorskip("av")
    for folder, name in zip(clips, ["original.mp4", "stylised.mp4"], strict=True):
        frames = [av.VideoFrame.from_image(Image.open(file)) for file in sorted(folder.iterdir())]
        with av.open(tmp_path / name, "w") as video:
            stream = video.add_stream("libx264", 25, width=32, height=24)
            for frame in [*frames, None]:
                video.mux(stream.encode(frame))
    (tmp_path / "keys").mkdir()
    shutil.copy(clips[1] / "2.png", tmp_path / "keys")
    return tmp_path


@pytest.mark.parametrize("plugin", PLUGINS)
def test_python(plugin, clone):
    code = blocks(plugin, "python")
    assert code
    run(sys.executable, "-c", "\n".join(code), cwd=clone)


def check_install(requirement, clone):
    """As far as the metadata. `test_install.py` does the rest."""
    if requirement == "nox":
        assert importlib.metadata.version("nox")
        return
    options = "--quiet", "--dry-run", "--no-deps", "--no-build-isolation", "--report=report.json"
    run(sys.executable, "-m", "pip", "install", *options, requirement, cwd=clone, **QUICK_BUILD)
    (found,) = json.loads((clone / "report.json").read_text())["install"]
    assert set(found.get("requested_extras", [])) <= set(found["metadata"]["provides_extra"])


@pytest.mark.parametrize("page", READMES)
def test_shell(page, clone):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    lines = "".join(blocks(page, "sh")).splitlines()
    assert lines
    for command in (part for line in lines for part in line.split("#")[0].split("&&")):
        match words := shlex.split(command):
            case ["pip", "install", requirement]:
                check_install(requirement, clone)
            case ["nox", *options]:  # this is one of its sessions, and the demos have their test
                listed = run(sys.executable, "-m", "nox", *options, "--list", "--json", cwd=clone)
                assert json.loads(listed)
            case _:
                said = run("sh", "-c", command, cwd=clone, PATH=path)
                if "examples.classify" in words:  # the published recipe
                    assert float(re.search(r"test accuracy ([\d.]+)%", said)[1]) >= 97
                assert "-o" not in words or (clone / words[words.index("-o") + 1]).exists()
