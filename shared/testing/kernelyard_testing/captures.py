"""A small capture to train splats on."""

import json
import math

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from kernelyard.splat_raster import Cameras, Capture, Gaussians, View, render


def still_life():
    """A capture rendered from a few large Gaussians, with points near their centres."""
    means, colors = 0.5 * torch.randn(40, 3), torch.rand(40, 3)
    truth = Gaussians(means, torch.randn(40, 4), 0.1 + 0.15 * torch.rand(40, 3), colors=colors)
    views = []
    for number, angle in enumerate(torch.linspace(0, 2.5, 9).tolist()):
        eye = [4 * math.sin(angle), -1 - number % 2, -4 * math.cos(angle)]
        camera = Cameras.look_at(eye, [0, 0, 0], 60, 64, 48)
        camera.Ks[:2, 2] += torch.tensor([2, -1])
        image = (255 * render(truth, camera).colors).round().byte()
        views.append(View(f"{number:02}.png", image, camera))
    points = means.repeat(5, 1) + 0.1 * torch.randn(200, 3)
    return Capture(views[1:8], views[::8], points, colors.repeat(5, 1))


def colmap_project(capture, root):
    """That capture on disk, as a text model with a camera for each image."""
    (root / "images").mkdir(parents=True)
    (model := root / "sparse" / "0").mkdir(parents=True)
    lines = {"cameras": [], "images": [], "points3D": []}
    for number, (name, image, camera) in enumerate([*capture.train, *capture.test], 3):
        Image.fromarray(image.numpy()).save(root / "images" / name)
        *xyz, w = Rotation.from_matrix(camera.viewmats[:3, :3].numpy()).as_quat()
        pose = " ".join(map(str, [w, *xyz, *camera.viewmats[:3, 3].tolist()]))
        lines["cameras"].append(f"{2 * number} PINHOLE 64 48 60 60 34 23")
        lines["images"] += [f"{number} {pose} {2 * number} {name}", ""]
    rows = zip(capture.points.tolist(), (255 * capture.colors).int().tolist(), strict=True)
    for number, (point, color) in enumerate(rows, 1):
        lines["points3D"].append(" ".join(map(str, [number, *point, *color, 0.5])))
    for kind, content in lines.items():
        (model / f"{kind}.txt").write_text("\n".join(["# a comment", *content, ""]))
    return root


def save_picture(file, picture, **options):
    """Saves an array or a Pillow image, in a folder that need not be there yet."""
    file.parent.mkdir(parents=True, exist_ok=True)
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(file, **options)


def transforms_project(root, pictures, frame=lambda name: {}, **shared):
    """A transforms.json of these arrays, by their paths. Camera n is at x = n and faces -z."""
    frames = []
    for number, (name, pixels) in enumerate(pictures.items()):
        save_picture(root / name, pixels)
        pose = [[1, 0, 0, number], [0, 1, 0, 0], [0, 0, 1, 3]]
        size = dict(zip("hw", pixels.shape, strict=False))
        frames.append({"file_path": name, "transform_matrix": pose, **size, **frame(name)})
    (root / "transforms.json").write_text(json.dumps({"fl_x": 30, **shared, "frames": frames}))
    return root


def pattern(width, height, channels=3):
    """A picture in which neighbouring pixels differ, and which is the same on every machine."""
    y, x, channel = np.indices((height, width, channels))
    return ((x * x + 7 * y * (channel + 1) + 40 * channel) % 256).astype(np.uint8)
