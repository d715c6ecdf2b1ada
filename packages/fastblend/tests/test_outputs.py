"""The command and the drop-ins never write over what they read, or mix two runs."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from kernelyard.fastblend.__main__ import main
from kernelyard.fastblend.compat import BalancedModeRunner

pytest.importorskip("av")


def make_frames(folder, names):
    Path(folder).mkdir()
    for name in names:
        Image.fromarray(torch.randint(256, (16, 24, 3)).byte().numpy()).save(f"{folder}/{name}.png")


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@pytest.fixture(autouse=True)
def clips(in_a_folder):
    make_frames("long", [f"{n:05d}" for n in range(4)])
    make_frames("short", ["shot1", "shot2"])
    make_frames("work", ["00001"])


@pytest.mark.parametrize(
    ("arguments", "both"),
    [
        ("interpolate long work/00001.png -o work --overwrite", "as work/00001.png"),
        ("interpolate long work -o ./work", "work: it is an input too, as work"),
        ("deflicker long long --mask work/00001.png -o work", "as work/00001.png"),
        ("deflicker long short -o short/../long", "short/../long: it is an input too, as long"),
        ("deflicker links links -o long", "long/00000.png: it is an input too, as links/00000"),
    ],
)
def test_an_output_that_is_an_input_is_refused(arguments, both, capsys):
    shutil.copytree("long", "links", copy_function=lambda a, b: Path(b).symlink_to(f"../{a}"))
    before = contents()
    assert main(arguments.split()) == 1
    assert both in capsys.readouterr().err
    assert contents() == before


def test_a_second_run_takes_the_place_of_the_first(capsys):
    for clip in ("long", "short"):
        assert main(["deflicker", clip, clip, "-o", "out", "--window", "0"]) == 0
    assert sorted(file.name for file in Path("out").iterdir()) == ["shot1.png", "shot2.png"]
    assert not capsys.readouterr().err


def test_the_users_pictures_are_replaced_only_on_request(capsys):
    arguments, before = ["deflicker", "long", "long", "-o", "work", "--window", "0"], contents()
    assert main(arguments) == 1
    assert "work: frames would replace 00001.png" in capsys.readouterr().err
    assert contents() == before
    assert main([*arguments, "--overwrite"]) == 0
    assert len(list(Path("work").iterdir())) == 4


@pytest.mark.filterwarnings("ignore:.*left as they were")
def test_a_runner_replaces_as_fastblend_does_and_leaves_no_tail():
    assert main(["deflicker", "short", "short", "-o", "work", "--window", "0"]) == 0
    config = {"minimum_patch_size": 5, "num_iter": 1, "guide_weight": 1, "initialize": "identity"}
    for count in (3, 2):
        frames = list(torch.randint(256, (count, 16, 24, 3)).byte().numpy())
        BalancedModeRunner().run(frames, frames, 2, 0, config, save_path="work")
    stems = sorted(file.stem for file in Path("work").iterdir())
    assert stems == ["00000", "00001", "shot1", "shot2"]
