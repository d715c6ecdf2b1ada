"""Pictures past the memory's share are kept in a file."""

import copy
import errno
import re
import shutil
import tempfile
from pathlib import Path

import pytest
import torch

from kernelyard.splat_raster import load_capture
from kernelyard.splat_raster._captures import spool
from kernelyard_testing.captures import pattern, save_picture, transforms_project

pytestmark = pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux")


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "spool").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spool"))
    monkeypatch.setattr(spool, "_MOUNTS", tmp_path / "mounts")
    pictures = {f"images/{n}.png": pattern(64, 48, 4) + n for n in range(4)}
    for name, pixels in pictures.items():
        save_picture(tmp_path / name.replace("images", "masks"), pixels[..., 1])
    return transforms_project(tmp_path, pictures)


def resident_kilobytes(folder):
    """Of the file in this folder that is mapped, if there is one."""
    pattern = rf"{re.escape(str(folder))}/.*\(deleted\)\n(?s:.*?)Rss: +(\d+)"
    found = re.search(pattern, Path("/proc/self/smaps").read_text())
    return found and int(found[1])


def test_spooled_views_are_the_same_and_can_leave_memory(project, monkeypatch):
    expected = load_capture(project, holdout=0).train
    assert resident_kilobytes(project / "spool") is None
    monkeypatch.setattr(spool, "MEMORY_BYTES", 64 * 48 * 5)
    views = load_capture(project, holdout=0).train
    assert not list((project / "spool").iterdir())
    for view, other in zip(views, expected, strict=True):
        view.image[0, 0] = other.image[0, 0] = 7
        view._let_go()
        for name in ("image", "alpha", "mask"):
            assert torch.equal(getattr(copy.deepcopy(view), name), getattr(other, name))
    assert resident_kilobytes(project / "spool") >= 3 * 15
    for view in views:
        view._replace(name="")._let_go()
    assert resident_kilobytes(project / "spool") == 0


def test_a_folder_in_memory_is_passed_over(project, monkeypatch):
    (project / "mounts").write_text(f"disk / ext4 rw\nnone {project.resolve()}/spool tmpfs rw\n")
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "_SECOND_CHOICE", project / "masks")
    capture = load_capture(project)
    assert resident_kilobytes(project / "masks") == 0
    del capture
    assert resident_kilobytes(project / "masks") is None


@pytest.mark.parametrize("fills_up_later", [False, True])
def test_a_full_disk_is_named(project, monkeypatch, fills_up_later):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    if fills_up_later:
        monkeypatch.setattr(spool.Spool, "_write", fail)
    else:
        usage = shutil.disk_usage(project)._replace(free=3 * 64 * 48 * 5)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match=r"no room for .* set TMPDIR .*/spool"):
        load_capture(project)
