"""The demos and the benchmark."""

import argparse
import importlib
import re
import sys

import pytest
import torch
from benchmarks.__main__ import JOBS
from benchmarks.harness import faster_record, find_record

from kernelyard_testing import ROOT
from kernelyard_testing.processes import PLUGINS, run

# What each demo prints as "before -> after", and the least that it must reach.
RESULTS = {
    "addernet": ("test accuracy", 90),
    "fastblend": ("PSNR of the video", 28),
    "pipeline": ("PSNR of the picture", 23),
    "pointops_rpe": ("PSNR of held-out colours", 22),
    "splat_raster": ("PSNR of the fitted view", 26),
}


@pytest.mark.parametrize("plugin", ["pipeline", *PLUGINS])
def test_demo_does_its_job(plugin, tmp_path):
    pytest.importorskip("mlxtend" if plugin == "addernet" else "skimage")
    said = run(sys.executable, "-m", "examples", plugin, "--output", tmp_path / "new", cwd=ROOT)
    label, least = RESULTS[plugin]
    before, after = map(float, re.search(rf"{label}: ([\d.]+) -> ([\d.]+)", said).groups())
    assert before < least <= after
    assert [file.name for file in (tmp_path / "new").iterdir()] == [f"{plugin}.png"]


def test_benchmark_runs_and_says_what_it_lacks(tmp_path):
    command = (
        "-m",
        "benchmarks",
        "--cpu",
        "--only",
        "tiny|S3$|Guitar|S100k",
        "pointops_rpe",
        "splat_raster",
    )
    said = run(sys.executable, *command, cwd=ROOT, KERNELYARD_SHARED=tmp_path)
    assert re.search(r"\| tiny \| dot forward \+ backward \| [\d.]+ \| [\d.]+ \| [\d.]+x \|", said)
    assert "Skipped S3: needs data/pointops_rpe/bench_stages.npz" in said
    assert "No peer: gsplat needs a GPU." in said


@pytest.mark.parametrize("plugin", [plugin for plugin, jobs in JOBS.items() if jobs])
def test_benchmark_offers_each_table_of_jobs(plugin):
    jobs = importlib.import_module(f"benchmarks.{plugin}.jobs")
    assert list(jobs.tables(argparse.Namespace(peer_seeds=None))) == JOBS[plugin]


def test_a_recorded_time_counts_only_if_faster_and_from_this_card(monkeypatch):
    record, gpu = find_record("splat_raster", "Guitar", "forward"), torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: f"NVIDIA {record.card}")
    assert faster_record(record, 2 * record.ms, gpu) == faster_record(record, None, gpu) == record
    assert faster_record(record, record.ms / 2, gpu) is None
    assert faster_record(record, None, torch.device("cpu")) is None
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "another card")
    assert faster_record(record, None, gpu) is None
