"""A checkpoint of release 78d7626 resumes on the capture as that release loaded it."""

import pytest
import torch

from kernelyard.splat_raster import Trainer, load_capture
from kernelyard_testing.captures import pattern, save_picture, transforms_project

pytest.importorskip("pycolmap")

OPTIONS = {"downscale": 2, "holdout": 3, "background": (1, 0.5, 0)}


def transparent_and_masked(root):
    names = [f"images/{n}.png" for n in range(4)]
    for name in names:
        save_picture(root / name.replace("images", "masks"), pattern(64, 48)[..., 0])
    return transforms_project(root, dict.fromkeys(names, pattern(64, 48, 4)))


def fisheye(root):
    lens = {"camera_model": "OPENCV_FISHEYE", "fl_x": 20, "k1": 0.3}
    return transforms_project(root, dict.fromkeys(["a.png", "b.png"], pattern(64, 48)), **lens)


def listed(root, **more):
    pictures = dict.fromkeys([f"{n}.png" for n in range(4)], pattern(64, 48))
    lists = {"train_filenames": ["0.png", "3.png"], "test_filenames": ["2.png"]}
    return transforms_project(root, pictures, **lists, **more)


def far_away_and_listed(root):
    def frame(name):
        x = 5e5 + 0.01 * int(name[0])
        return {"transform_matrix": [[1, 0, 0, x], [0, 1, 0, 4.5e6], [0, 0, 1, 0]]}

    return listed(root, frame=frame)


def under_other_spellings(root):
    names = ["left/a.png", "left/b.png", "right/c.png", "left/d.png"]
    file = transforms_project(root, dict.fromkeys(names, pattern(64, 48))) / "transforms.json"
    file.write_text(file.read_text().replace("right/", "Right/").replace("b.png", "B.JPG"))
    return root


def without_second_lines(root):
    for n in range(6):
        save_picture(root / f"images/{n}.png", pattern(64, 48))
    (root / "cameras.txt").write_text("1 PINHOLE 64 48 60 60 34 23\n")
    lines = [f"{n + 1} 0.6 0 0.8 0.1 {n} 0 0 1 {n}.png\n" for n in range(6)]
    (root / "images.txt").write_text("".join(lines))
    return root


def summary(capture):
    view = capture.train[0]
    weights = torch.arange(view.image.numel()).view(view.image.shape) % 7
    return {
        "split": [[view.name for view in views] for views in capture[:2]],
        "camera": list(view.camera[2:6]),
        "intrinsics": view.camera.Ks[:2].flatten().tolist(),
        "translation": view.camera.viewmats[:3, 3].tolist(),
        "pixels": int((view.image * weights).sum()),
    }


# What `summary` gives for that release's `load_capture`.
RELEASED = {
    transparent_and_masked: {
        "split": [["1.png", "2.png"], ["0.png", "3.png"]],
        "camera": [32, 24, "pinhole", 0.01],
        "intrinsics": [15.0, 0.0, 16.0, 0.0, 15.0, 12.0],
        "translation": [-1.0, 0.0, 3.0],
        "pixels": 873180,
    },
    fisheye: {
        "split": [["b.png"], ["a.png"]],
        "camera": [32, 24, "pinhole", 0.01],
        "intrinsics": [10.0, 0.0, 16.0, 0.0, 10.0, 12.0],
        "translation": [-1.0, 0.0, 3.0],
        "pixels": 874143,
    },
    far_away_and_listed: {
        "split": [["1.png", "2.png"], ["0.png", "3.png"]],
        "camera": [32, 24, "pinhole", 0.01],
        "intrinsics": [15.0, 0.0, 16.0, 0.0, 15.0, 12.0],
        "translation": [-500000.0, 4500000.0, 0.0],
        "pixels": 872796,
    },
    under_other_spellings: {
        "split": [["left/a.png", "left/d.png"], ["left/B.JPG"]],
        "camera": [32, 24, "pinhole", 0.01],
        "intrinsics": [15.0, 0.0, 16.0, 0.0, 15.0, 12.0],
        "translation": [0.0, 0.0, 3.0],
        "pixels": 872796,
    },
    without_second_lines: {
        "split": [["2.png", "4.png"], ["0.png"]],
        "camera": [32, 24, "pinhole", 0.01],
        "intrinsics": [30.0, 0.0, 17.0, 0.0, 30.0, 11.5],
        "translation": [2.0, 0.0, 0.0],
        "pixels": 872796,
    },
}


@pytest.mark.filterwarnings("ignore:.*(no points|left out)")
@pytest.mark.parametrize("write", RELEASED)
def test_a_view_leads_back_to_the_released_reading(tmp_path, write):
    today = load_capture(write(tmp_path), **OPTIONS)
    then = today.train[0]._read_as_format_1()
    # Another processor may round a few of a fisheye's interpolated levels the other way.
    pixels = pytest.approx(RELEASED[write]["pixels"], abs=20)
    assert summary(then) == RELEASED[write] | {"pixels": pixels}
    assert then.background == OPTIONS["background"]
    for view in (*then.train, *then.test):
        assert (view.alpha, view.mask, view.origin) == (None, None, (0, 0, 0))


def in_format_1(state):
    parts = "values", "first_moment", "second_moment"
    fields = [[tensors[part] for tensors in state["parameters"].values()] for part in parts]
    kept = {name: state[name] for name in ("recipe", "capture", "steps_done")}
    return kept | {"format": 1, "fields": fields, "totals": state["strategy"]["totals"]}


@pytest.mark.filterwarnings("ignore:.*(no points|left out)")
@pytest.mark.parametrize("write", [transparent_and_masked, fisheye, listed])
def test_a_checkpoint_of_format_1_resumes_on_that_reading(tmp_path, write):
    today = load_capture(write(tmp_path), **OPTIONS)
    then = Trainer(today.train[0]._read_as_format_1(), device="cpu")
    then.step()
    state = in_format_1(then.state_dict())
    for _ in range(2):  # the second time from format 2, which has to remember the reading
        resumed = Trainer(today, device="cpu")
        resumed.load_state_dict(state)
        assert torch.equal(resumed.step(), then.step())
        assert torch.equal(resumed.gaussians.means, then.gaussians.means)
        state = resumed.state_dict()


def test_a_checkpoint_of_format_1_keeps_its_stray_camera(still_life):
    still_life.train[3].camera.viewmats[2, 3] += 7000
    with pytest.warns(UserWarning, match="far from the rest"):
        trainer = Trainer(still_life, device="cpu")
    trainer.load_state_dict(in_format_1(trainer.state_dict()))
    frame = trainer.state_dict()["frame"]
    assert (frame["strays"], frame["extent"]) == ((), pytest.approx(1.1 * 6000, rel=0.01))
