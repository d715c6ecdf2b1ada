"""Writing rendered pictures."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from .._captures.capture import View
from .._rendering.pictures import picture
from .._runtime import filling, replacing
from .._scene import Gaussians

PICTURES, VIDEOS = (".png", ".jpg", ".jpeg", ".webp"), (".mp4", ".mov", ".mkv")
_FPS, _MOST_COMPARED, _BT709 = 30, 4, 1


def as_bytes(image: Tensor) -> Tensor:
    return (255 * image).round().byte().cpu()


def save_picture(path: Path, image: Tensor) -> None:
    with replacing(path) as unfinished:
        Image.fromarray(image.numpy()).save(unfinished, quality=95)


def save_folder(path: Path, images: Iterable[tuple[str, Tensor]]) -> None:
    with filling(path) as staged:
        for stem, image in images:
            Image.fromarray(image.numpy()).save(staged / f"{stem}.png", compress_level=1)


def save_video(path: Path, images: Iterable[Tensor], width: int, height: int) -> None:
    import av

    with replacing(path) as unfinished, av.open(str(unfinished.absolute()), "w") as video:
        stream = video.add_stream("libx264", _FPS, {"crf": "18", "preset": "veryfast"})
        stream.width, stream.height = width, height
        stream.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        stream.codec_context.colorspace = _BT709
        for image in images:
            frame = av.VideoFrame.from_ndarray(image.numpy(), "rgb24")
            video.mux(stream.encode(frame.reformat(format=stream.pix_fmt, dst_colorspace=_BT709)))
        video.mux(stream.encode(None))


def side_by_side(
    gaussians: Gaussians, views: Sequence[View], background: Sequence[float], antialiased: bool
) -> Tensor:
    """A few of the views: each photograph, with its rendering on its right."""
    count = min(len(views), _MOST_COMPARED)
    pairs = [
        torch.cat([image, as_bytes(picture(gaussians, camera, background, antialiased))], 1)
        for _, image, camera in (views[n * len(views) // count] for n in range(count))
    ]
    width = max(pair.shape[1] for pair in pairs)
    return torch.cat([torch.nn.functional.pad(x, (0, 0, 0, width - x.shape[1])) for x in pairs])
