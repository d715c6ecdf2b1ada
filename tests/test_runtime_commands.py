"""How a command ends: on a mistake, a bug, a signal, or a machine that cannot go on."""

import errno
import importlib.metadata
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from kernelyard.fastblend.__main__ import main as fastblend
from kernelyard.fastblend._runtime import (
    Command,
    FileError,
    Native,
    as_int,
    replacing,
    uninterrupted,
)
from kernelyard.splat_raster.__main__ import main as splat


@pytest.fixture
def outcome(capsys):
    """Runs a job as a command, and returns its status and the lines on stderr."""

    def run(job, *arguments):
        subcommand = SimpleNamespace(
            SUMMARY="",
            LESS_MEMORY="less",
            add_options=lambda parser: parser.add_argument("--file", type=Path, default=Path("a")),
            run=lambda options: job(),
        )
        command = Command(
            name="k", description="", distribution="", extra="e", subcommands={"go": subcommand}
        )
        return command.main(arguments or ["go"]), capsys.readouterr().err.splitlines()

    return run


def raising(error, cause=None):
    def job():
        raise error from cause

    return job


def test_a_mistake_is_told_as_one(outcome):
    status, (line,) = outcome(lambda: as_int("patch_size", -1))
    assert status == 1
    assert line.startswith("k: patch_size: expected")
    assert outcome(lambda: Path("no/file").read_text())[1] == [
        "k: no/file: No such file or directory"
    ]


def slip_in_our_module():
    """Raises ValueError from our own code, but from no `raise`."""
    return str(FileError.__new__(FileError))


@pytest.mark.parametrize(
    "bug",
    [
        slip_in_our_module,
        lambda: [][0],
        lambda: int("x"),
        lambda: {}["key"],
        lambda: torch.ones(2) @ torch.ones(3),
        raising(ValueError("two\nlines")),
    ],
)
def test_a_bug_is_not_told_as_a_mistake(outcome, bug):
    status, (line,) = outcome(bug)
    assert status == 1
    assert line.startswith("k: internal error (")
    assert "--traceback" in line
    for arguments in (["go", "--traceback"], ["--traceback", "go"]):
        lines = outcome(bug, *arguments)[1]
        assert lines[0].startswith("Traceback")
        assert lines[-1] == line


@pytest.mark.parametrize(
    "job",
    [
        lambda: torch.empty(2**50),
        lambda: bytearray(2**50),
        raising(torch.cuda.OutOfMemoryError("CUDA")),
        raising(ValueError("damaged"), OSError(errno.ENOMEM, "no memory")),
    ],
)
def test_running_out_of_memory(outcome, job):
    assert outcome(job) == (1, ["k: a: out of memory; try less"])


def test_a_full_disk_names_the_output_and_keeps_the_old_one(outcome, tmp_path):
    (path := tmp_path / "a.txt").write_text("earlier work")

    def job():
        with replacing(path), open("/dev/full", "wb", buffering=0) as full:  # noqa: PTH123
            full.write(b"x")

    assert outcome(job) == (1, [f"k: {path}: No space left on device"])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier work"]


@pytest.fixture
def sighup_is():
    previous = signal.getsignal(signal.SIGHUP)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, previous)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stop_says_what_was_written(outcome, tmp_path, number, sighup_is):
    def job(finished):
        for name in finished:
            with replacing(tmp_path / name) as file:
                file.touch()
        with replacing(tmp_path / "last"):
            signal.raise_signal(number)

    sighup_is(print)  # the default would end the test's process if the command left it in place
    assert outcome(lambda: job([])) == (130, ["k: stopped; nothing was written"])
    assert outcome(lambda: job(["a"])) == (130, [f"k: stopped; it had written {tmp_path / 'a'}"])
    assert os.listdir(tmp_path) == ["a"]  # noqa: PTH208
    assert signal.getsignal(signal.SIGHUP) is print


def test_nohup_is_respected(outcome, sighup_is):
    sighup_is(signal.SIG_IGN)
    assert outcome(lambda: signal.raise_signal(signal.SIGHUP)) == (0, [])


def test_a_stop_waits_for_an_uninterrupted_block(outcome):
    reached = []

    def job():
        with uninterrupted():
            signal.raise_signal(signal.SIGTERM)
            reached.append("end of the block")
        reached.append("past it")

    assert outcome(job)[0] == 130
    assert reached == ["end of the block"]


@pytest.mark.parametrize(
    ("main", "subcommand", "distribution"),
    [(splat, "train", "kernelyard-splat-raster"), (fastblend, "deflicker", "kernelyard-fastblend")],
)
def test_version(main, subcommand, distribution, capsys):
    for arguments in (["--version"], [subcommand, "--version"]):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
        assert capsys.readouterr().out.split()[1] == importlib.metadata.version(distribution)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_gpu_that_is_not_there(capsys):
    assert splat(["eval", "a.ply", ".", "--device", "cuda"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "the GPU cannot be used: " in line
    assert line.endswith("--device cpu")


@pytest.mark.parametrize("who_fails", ["torch", "the plugin"])
def test_a_gpu_that_cannot_run_the_kernels(who_fails, monkeypatch, capsys):
    pytest.importorskip("av")

    def fail(*_, **__):
        raise RuntimeError("no kernel image is available.\nCompile with DSA to enable assertions.")

    one = torch.ones(1)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(Native, "choose_device", lambda *_: torch.device("cuda", 0))
    monkeypatch.setattr(torch, "ones", fail if who_fails == "torch" else lambda *_, **__: one)
    monkeypatch.setattr(Native, "check_gpu", fail if who_fails == "the plugin" else print)
    assert fastblend(["deflicker", "a", "b", "-o", "c"]) == 1
    assert capsys.readouterr().err == (
        "kernelyard-fastblend: the GPU cannot be used: no kernel image is available."
        " To do without it, add --device cpu\n"
    )
