"""Writing outputs: apart from the inputs, through staging folders, and into folders of frames."""

import os
import random
import shutil
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.fastblend._runtime import FileError, require_apart
from kernelyard.fastblend._runtime.programs.frames import FrameFolder
from kernelyard.fastblend._runtime.programs.staging import staging


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


def write_frames(path, count, stems=(), level=7, **options):
    with FrameFolder(path, stems, **options).writing() as save:
        for number in range(count):
            save(number, torch.full((2, 3, 3), level + number).byte())


def test_an_input_is_known_under_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()
    Path("folder/a").touch()
    Path("link").symlink_to("folder")
    Path("hard").hardlink_to("folder/a")
    inputs = [Path("folder/a"), Path("folder/missing")]
    for name in (tmp_path / "folder/a", "link/a", "folder/../folder/a", "hard", "link/missing"):
        with pytest.raises(FileError, match=f"{name}: it is an input too, as folder/[am]"):
            require_apart(inputs=inputs, outputs=[Path("other"), Path(name)])
    require_apart(inputs=inputs, outputs=[Path("folder"), Path("folder/b")])


def test_a_dead_runs_staging_folder_goes_and_a_live_ones_stays(tmp_path):
    with staging(tmp_path / "a") as live:
        (live / "half").touch()
        shutil.copytree(live.parent, tmp_path / ".unfinished-deadbeef")  # a copy has no lock held
        with staging(tmp_path / "b") as other:
            assert names_in(tmp_path) == sorted([live.parent.name, other.parent.name])
        assert (live / "half").exists()
    assert names_in(tmp_path) == []


def test_a_staging_folder_with_no_lock_goes_after_a_day(tmp_path):
    for name, mode, hours in [
        (".unfinished-old_run1", 0o700, 25),
        (".unfinished-new_run1", 0o700, 23),
        (".unfinished-chapters", 0o755, 99),
        (".unfinished-business-plan", 0o700, 99),
    ]:
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
        os.utime(tmp_path / name, (time.time() - 3600 * hours,) * 2)
    before = names_in(tmp_path)
    with staging(tmp_path / "a"):
        pass
    assert set(before) - set(names_in(tmp_path)) == {".unfinished-old_run1"}


@pytest.mark.filterwarnings("error")
def test_a_folder_ends_with_this_runs_frames_alone(tmp_path):
    write_frames(tmp_path, 2, ["shot_a", "shot_b"])
    write_frames(tmp_path, 5)
    write_frames(tmp_path, 2, level=50)
    assert names_in(tmp_path) == ["00000.png", "00001.png"]
    with Image.open(tmp_path / "00001.png") as picture:
        picture.verify()
    assert (np.array(Image.open(tmp_path / "00001.png")) == 51).all()


def test_a_failed_run_leaves_the_earlier_frames(tmp_path):
    write_frames(tmp_path, 3)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(RuntimeError):
        write_frames(tmp_path, 2, level=2**63 - 1)  # the second frame's level overflows
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def paint(file):
    """As an editor that keeps a file's text chunks: the seal stays, and the pixels change."""
    seal_and_end = file.read_bytes()[file.read_bytes().index(b"tEXt") - 4 :]
    Image.new("RGB", (3, 2), "red").save(file)
    file.write_bytes(file.read_bytes()[:-12] + seal_and_end)


def test_a_painted_frame_is_replaced_only_on_request(tmp_path):
    write_frames(tmp_path, 3)
    paint(tmp_path / "00001.png")
    with pytest.raises(FileError, match=r"would replace 00001\.png, .* --overwrite"):
        FrameFolder(tmp_path)
    write_frames(tmp_path, 2, overwrite=True)
    assert Image.open(tmp_path / "00001.png").getpixel((0, 0)) == (8, 8, 8)


def test_a_frame_painted_during_the_run_is_kept(tmp_path):
    write_frames(tmp_path, 1)
    with pytest.raises(FileError, match="would replace"), FrameFolder(tmp_path).writing() as save:  # noqa: PT012
        save(0, torch.zeros(2, 3, 3).byte())
        paint(tmp_path / "00000.png")
    assert Image.open(tmp_path / "00000.png").getpixel((0, 0)) == (255, 0, 0)


def test_an_earlier_frame_that_is_an_input_is_kept(tmp_path):
    write_frames(tmp_path, 2, ["key_1", "key_2"])
    with pytest.warns(UserWarning, match=r"not this run's: key_1\.png$"):
        write_frames(tmp_path, 1, inputs=[tmp_path / "key_1.png"])
    with pytest.raises(FileError, match="input too"):
        FrameFolder(tmp_path, inputs=[tmp_path / "00000.png"], overwrite=True)


@pytest.mark.parametrize("seed", range(20))
def test_no_run_loses_a_file_of_the_users(tmp_path, seed):
    """Runs and the user's edits in a random order. Each run is refused, or says what it left."""
    draw, theirs = random.Random(seed), {}
    for turn in range(8):
        stems = draw.choice([(), ("a", "b", "c", "d")])
        count = draw.randint(1, 4)
        try:
            with warnings.catch_warnings(record=True) as notes:
                warnings.simplefilter("always")
                write_frames(tmp_path, count, stems[:count], level=10 * turn)
        except FileError:
            assert theirs
        else:
            assert len(names_in(tmp_path)) == count + len(theirs)
            assert bool(notes) == bool(theirs)
        assert all(file.read_bytes() == content for file, content in theirs.items())

        file = draw.choice(sorted(tmp_path.iterdir()))
        if file not in theirs and draw.random() < 0.4:
            if draw.random() < 0.5:
                paint(file)
            else:
                file = file.rename(tmp_path / f"best {turn}.png")
            theirs[file] = file.read_bytes()
