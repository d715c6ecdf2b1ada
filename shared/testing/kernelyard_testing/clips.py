"""Writing small clips, and reading what a command made of them. Importing this imports PyAV."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

NTSC = Fraction(30000, 1001)


def ramps(count=4, height=32, width=48):
    """Smooth, so that they survive a codec, and unlike in every direction."""
    y, x = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")
    frames = [np.stack([250 * x, 30 + 200 * y, 0 * x + 60 + 9 * t], 2) for t in range(count)]
    return np.stack(frames).astype(np.uint8)


def save_video(
    path, frames, *, codec="libx264", pixels="yuv420p", times=None, turn=0, sound=None, **tags
):
    with av.open(
        str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}
    ) as file:
        stream = file.add_stream(codec, NTSC, {"crf": "4"} if codec == "libx264" else {})
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = frames.shape[1:3], pixels
        base = context.time_base = Fraction(1, 1000) if times else 1 / NTSC
        for name, value in tags.items():
            setattr(context, name, value)
        if turn:
            stream.set_display_rotation(turn)
        track = sound and file.add_stream(sound, 48000, layout="mono")
        for number, pixels_of_frame in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(
                pixels_of_frame, "rgba" if frames.shape[3] == 4 else "rgb24"
            )
            frame = frame.reformat(
                format=pixels,
                dst_colorspace=tags.get("colorspace"),
                dst_color_range=tags.get("color_range"),
            )
            frame.pts, frame.time_base = times[number] if times else number, base
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
        if track:
            tone = np.sin(np.arange(round(48000 * len(frames) / NTSC), dtype=np.float32) / 9)
            samples = av.AudioFrame.from_ndarray(tone[None] / 2, "flt", "mono")
            samples.sample_rate, samples.pts = 48000, 0
            file.mux(track.encode(samples) + track.encode(None))
    return path


def save_folder(path, frames, names="{}.png", first=0):
    path.mkdir()
    for number, frame in enumerate(frames, first):
        Image.fromarray(frame).save(path / names.format(number))
    return path


def facts(path):
    with av.open(str(path)) as file:
        frames, rate = list(file.decode(video=0)), file.streams.video[0].guessed_rate
    first = frames[0]
    times = [round(frame.time, 3) for frame in frames]
    return (
        first.width,
        first.height,
        first.rotation,
        rate,
        times,
        first.color_range == 2,
        first.colorspace,
    )


def pixels_of(path, form="rgb24"):
    if path.is_dir():
        return np.stack([Image.open(file) for file in sorted(path.iterdir())]).astype(int)
    with av.open(str(path)) as file:
        frames = file.decode(video=0)
        return np.stack(
            [x.to_ndarray(format=form, src_color_range=x.color_range) for x in frames]
        ).astype(int)


def sound_of(path):
    with av.open(str(path)) as file:
        return np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
