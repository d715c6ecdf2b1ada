"""Ctrl-C ends every program with one line, and leaves no output."""

import signal
import subprocess
import sys

import pytest
import torch

from kernelyard.splat_raster import Gaussians, save
from kernelyard_testing import ROOT, captures, inputs

# Reports the program's first kernel, or its search for poses, by which time it is at work.
ANNOUNCING = """
import pathlib, re, runpy, sys, threading
from kernelyard import addernet, fastblend, pointops_rpe, splat_raster
def announce_first_call(module, name):
    kernel = getattr(module, name)
    def announce(*arguments):
        setattr(module, name, kernel)
        print("working", flush=True)
        return kernel(*arguments)
    setattr(module, name, announce)
for plugin in (addernet, fastblend, pointops_rpe, splat_raster):
    stubs = pathlib.Path(plugin.__file__).with_name("_C.pyi").read_text()
    for name in re.findall("^def ([a-z_]+)", stubs, re.MULTILINE):
        if name != "copy_rows":  # a trainer calls it before it has a step to save
            announce_first_call(plugin._C, name)
def on_start(event, details):
    if event == "subprocess.Popen" and "reconstruction" in str(details[1]):
        threading.Timer(1, print, ["working"], {"flush": True}).start()
sys.addaudithook(on_start)
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""


def long_job(name, folder, out):
    if name == "train":
        project = captures.colmap_project(captures.still_life(), folder)
        return "kernelyard.splat_raster", "train", project, "--steps", 10**8, "-o", out / "a.ply"
    if name == "poses":
        clip, _ = inputs.pan(folder, 40, 480, 640)
        return "kernelyard.splat_raster", "train", clip, "-o", out / "a.ply"
    if name == "render":
        fields = (torch.rand(99, n) for n in (3, 4, 3))
        save(scene := folder / "a.ply", Gaussians(*fields, colors=torch.rand(99, 3)))
        return "kernelyard.splat_raster", "render", scene, "--frames", 10**4, "-o", out / "a.mp4"
    if name == "deflicker":
        clips = inputs.pan(folder, 300, 64, 64)
        return "kernelyard.fastblend", "deflicker", *clips, "--mode=accurate", "-o", out / "a.mp4"
    if name == "classify":
        return "examples.classify", inputs.stripes(folder), "--epochs", 10**6, "-o", out
    if name == "lidar":
        known, test = (inputs.survey(folder.with_name(f"{n}.las"), n) for n in range(2))
        return "examples.lidar", known, "--test", test, "--steps", 10**7, "-o", out / "a.las"
    return "examples", "--output", out


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "name", ["train", "poses", "render", "deflicker", "classify", "lidar", "demo"]
)
def test_ctrl_c(name, tmp_path):
    if name in ("render", "deflicker"):
        pytest.importorskip("av")
    (out := tmp_path / "out").mkdir()
    command = [sys.executable, "-c", ANNOUNCING, *map(str, long_job(name, tmp_path / "in", out))]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as program:
        assert "working\n" in program.stdout
        program.send_signal(signal.SIGINT)
        try:
            *notes, line = program.communicate(timeout=120)[1].splitlines()
        finally:
            program.kill()
    assert "stopped" in line
    assert len(notes) == {"poses": 1, "lidar": 2}.get(name, 0)  # each tile lacks a CRS
    assert program.returncode == 130
    assert [file.name for file in out.iterdir()] == ["a.checkpoint"] * (name == "train")
