"""Our nodes, called as ComfyUI calls them, and ComfyUI-fastblend's calls on `compat`."""

import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from kernelyard.fastblend import comfyui, compat, deflicker, interpolate

CONFIG = {"minimum_patch_size": 5, "num_iter": 4, "guide_weight": 10.0, "initialize": "identity"}
UNUSED = {"output_path": None, "fps": None, "batch_size": 4, "tracking_window_size": 0}


@pytest.fixture
def node(monkeypatch, device):
    """Runs a node with its widgets' defaults, beside stand-ins for the two modules that it uses."""
    updates = []
    bar = SimpleNamespace(update=updates.append)
    monkeypatch.setitem(sys.modules, "comfy.utils", SimpleNamespace(ProgressBar=lambda _: bar))
    management = SimpleNamespace(
        get_torch_device=lambda: device, throw_exception_if_processing_interrupted=lambda: None
    )
    monkeypatch.setitem(sys.modules, "comfy.model_management", management)

    def run(name, **inputs):
        kind = comfyui.NODE_CLASS_MAPPINGS[f"Kernelyard{name}"]
        declared = {**kind.INPUT_TYPES()["required"], **kind.INPUT_TYPES()["optional"]}
        assert inputs.keys() <= declared.keys()
        for field, (form, *options) in declared.items():
            if isinstance(form, list):
                inputs.setdefault(field, form[0])
            elif options and "default" in options[0]:
                inputs.setdefault(field, options[0]["default"])
        updates.clear()
        with torch.inference_mode():
            (images,) = getattr(kind(), kind.FUNCTION)(**inputs)
        assert (images.dtype, images.device.type, len(updates)) == (
            torch.float32,
            "cpu",
            len(images),
        )
        return images

    run.management, run.updates = management, updates
    return run


def test_the_deflicker_node(node, pan, device):
    guide, _, style = (x / 255 for x in pan(4))
    options = {"dtype": torch.float32, "device": device}
    expected = deflicker(guide, style, **options).clamp(0, 1)
    assert torch.allclose(node("Deflicker", images=style, original=guide), expected, atol=1e-4)
    assert torch.allclose(node("Deflicker", images=style), deflicker(style, **options), atol=1e-4)
    assert torch.allclose(node("Deflicker", images=style, mask=torch.zeros(1, 64, 64)), style)
    with pytest.raises(ValueError, match="original: expected 4 pictures"):
        node("Deflicker", images=style, original=guide[:3])


def test_the_keyframes_node(node, pan, device):
    guide, truth, _ = (x / 255 for x in pan(5))
    keys, options = {0: truth[0], 4: truth[4]}, {"dtype": torch.float32, "device": device}
    expected = interpolate(guide, keys, extra_guides=[(truth, 1)], **options)
    for text in ("", "0, -1"):
        images = node(
            "Keyframes", original=guide, keys=truth[::4], key_frames=text, extra_guide=truth
        )
        assert torch.allclose(images, expected, atol=1e-4)
    for text in ("0", "0, 5", "4, -1", "first, last"):
        with pytest.raises(ValueError, match="key_frames: "):
            node("Keyframes", original=guide, keys=truth[::4], key_frames=text)


@pytest.mark.parametrize("name", ["Deflicker", "Keyframes"])
def test_a_cancelled_node_stops_before_its_first_frame(node, pan, name):
    guide, truth, style = (x / 255 for x in pan(4))
    inputs = {"images": style} if name == "Deflicker" else {"keys": truth[3:], "key_frames": "3"}
    node.management.throw_exception_if_processing_interrupted = Mock(side_effect=InterruptedError)
    with pytest.raises(InterruptedError):
        node(name, original=guide, **inputs)
    assert not node.updates
    deflicker(guide, style)  # which is no node's work, and so is not cancelled


def test_a_mask_at_the_size_of_large_keys_keeps_its_detail(node, pan, device):
    guide, truth, _ = (x / 255 for x in pan(2))
    keys = truth[:1].repeat_interleave(2, 1).repeat_interleave(2, 2)
    mask = (torch.arange(104) % 2).float().expand(1, 80, -1)
    expected = interpolate(
        guide, {0: keys[0]}, mask=mask, size="keys", dtype=torch.float32, device=device
    )
    images = node("Keyframes", original=guide, keys=keys, mask=mask)
    assert torch.allclose(images, expected.clamp(0, 1), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("mask", (2, 8, 8), "mask: expected 1 picture or 3, one for each frame, got 2"),
        ("mask", (4, 8, 8), "mask: expected 1 picture or 3, one for each frame, got 4"),
        ("extra_guide", (1, 8, 8, 3), "extra_guide: expected 3 pictures, one for each frame"),
        ("keys", (4, 8, 8, 3), "keys: expected at most 3, as original has that many frames, got 4"),
    ],
)
def test_a_batch_of_the_wrong_length_is_named_before_any_work(node, name, shape, message):
    inputs = {"original": torch.ones(3, 8, 8, 3), "keys": torch.ones(1, 8, 8, 3)}
    with pytest.raises(ValueError, match=message):
        node("Keyframes", **inputs | {name: torch.ones(shape)})
    assert not node.updates


def test_a_black_mask_is_logged(node, caplog):
    node("Deflicker", images=torch.ones(2, 8, 8, 3), mask=torch.eye(8))
    assert not caplog.text
    node("Deflicker", images=torch.ones(2, 8, 8, 3), mask=torch.zeros(1, 64, 64))
    assert "mask: it is black everywhere" in caplog.text


def test_comfyui_fastblends_calls(pan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide, truth, style = (x.numpy() for x in pan(5))
    torch.manual_seed(1)
    steady = compat.smooth_video(
        video_guide=None, video_guide_folder=guide, video_style=None, video_style_folder=style,
        mode="Fast", window_size=2, **UNUSED, **CONFIG,
    )  # fmt: skip
    torch.manual_seed(1)
    assert np.array_equal(steady, compat.FastModeRunner().run(guide, style, 4, 2, CONFIG))
    assert (
        np.abs(np.stack(steady) - truth.astype(int)).mean()
        < np.abs(style - truth.astype(int)).mean()
    )

    clips = {"frames_np_list": guide, "keyframes_np_list": truth[::4]}
    painted = np.stack(compat.interpolate_video(**clips, select_every_nth=4, **UNUSED, **CONFIG))
    assert np.array_equal(painted[::4], truth[::4])
    assert np.abs(painted - truth.astype(int))[:, :, 10:-10].mean() < 1
    with pytest.raises(ValueError, match="select_every_nth: it puts the last of 2 keys on frame 5"):
        compat.interpolate_video(**clips, select_every_nth=5, **UNUSED, **CONFIG)
    assert not list(tmp_path.iterdir())
