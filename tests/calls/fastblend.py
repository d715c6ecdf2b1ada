import torch
from PIL import Image

from kernelyard.fastblend import Settings, compat

SIDE, PATCH = 8, 3
CONFIG = {"minimum_patch_size": PATCH, "num_iter": 1}
KERNEL_ARRAYS = {
    "compat.remapping_kernel": ["source", "nnf", "target"],
    "compat.patch_error_kernel": ["source", "nnf", "target", "errors"],
    "compat.pairwise_patch_error_kernel": ["source", "nnf", "target", "nnf", "errors"],
}


def frame_folders(folder, **clips):
    for name, frames in clips.items():
        (folder / name).mkdir(exist_ok=True)
        for number, frame in enumerate(frames):
            Image.fromarray(frame.numpy()).save(folder / name / f"{number}.png")


def arguments(name, folder):
    guide, style = torch.randint(256, (2, 3, SIDE, SIDE, 3), dtype=torch.uint8)
    padded = name.startswith(("compat.PatchMatcher.get", "compat.PatchMatcher.apply"))
    source, target = 255 * torch.rand(2, 2, SIDE + 2 * padded, SIDE + 2 * padded, 3)
    known = {
        **dict.fromkeys(["source", "source_a", "source_guide", "source_style", "image"], source),
        **dict.fromkeys(["target", "source_b", "target_guide", "target_style"], target),
        **dict.fromkeys(["nnf", "nnf_a", "nnf_b"], torch.randint(SIDE, (2, SIDE, SIDE, 2)).int()),
        **dict.fromkeys(["guide", "frames_guide", "original_frames"], guide),
        **dict.fromkeys(["style", "frames_style", "rendered_frames"], style),
        **dict.fromkeys(["height", "width", "image_height", "image_width"], SIDE),
        **dict.fromkeys(["grid", "block", "model_manager", "video_guide", "video_style"], None),
        **dict.fromkeys(["window", "window_size"], 1),
        **CONFIG,
        "errors": torch.rand(2, SIDE, SIDE),
        "patch_size": PATCH,
        "channel": 3,
        "batch_size": 4,
        "settings": Settings(patch_size=PATCH, iterations=1),
        "keyframes": {0: style[0], 2: style[2]},
        "mask": guide[0, ..., 0],
        "index_style": [0, 1, 2],
        "ebsynth_config": CONFIG,
        "save_path": folder / "saved",
        "PatchMatcher": lambda: compat.PatchMatcher(SIDE, SIDE, 3, **CONFIG),
        "PyramidPatchMatcher": lambda: compat.PyramidPatchMatcher(SIDE, SIDE, 3, **CONFIG),
        "FastBlendSmoother": compat.extensions.FastBlendSmoother,
        **{runner: getattr(compat, runner) for runner in compat.__all__ if "Runner" in runner},
    }
    if name.startswith("compat.processors"):
        known["FastBlendSmoother"] = lambda: compat.processors.FastBlendSmoother(**CONFIG)
    if name in KERNEL_ARRAYS:
        arrays = (known[array] for array in KERNEL_ARRAYS[name])
        known["arguments"] = (SIDE, SIDE, 3, PATCH, 0, *arrays)
    if name.endswith("_video"):
        frame_folders(folder, guide=guide, style=style, keys=style[:1])
        known |= {
            **dict.fromkeys(["video_guide_folder", "frames_path"], str(folder / "guide")),
            "video_style_folder": str(folder / "style"),
            "keyframes_path": str(folder / "keys"),
            "output_path": str(folder / "output"),
            "mode": "Accurate",
            "fps": 10,
            "tracking_window_size": 0,
            "guide_weight": 10.0,
            "initialize": "identity",
        }
    return known
