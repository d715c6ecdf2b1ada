"""Choosing how a job's frames are stored: as its inputs are, unless the user wishes otherwise."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from .._runtime import FileError
from .._runtime.programs.colour_tags import BT601, SRGB, UNSPECIFIED, ColourTags, matrix_for
from .._runtime.programs.decoding import Storage
from .._runtime.programs.picture_files import PICTURE_FORMATS
from .._runtime.programs.video_codecs import (
    CODECS,
    LEAST_HEVC_WIDTH,
    PRORES_PROFILES,
    Encoding,
    can_be_deep,
    codecs_for,
)
from .._runtime.programs.video_reader import VideoReader
from .source import Clip, note

_BITS_IN_HALF = 10  # integers of more would not survive in half floats
_VIDEO_DEPTHS = (8, 10, 16)
_KEPT = ("exr", "dpx")  # the formats of pictures that a folder takes from its inputs


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """What the user asked of an output. None leaves the choice to the inputs."""

    rate: Fraction | None = None  # a steady one, in place of the inputs' timing
    quality: int = 16  # the codec's constant rate factor; lower is finer
    overwrite: bool = False  # as for `FrameFolder`
    format: str | None = None  # of a folder's pictures, or a video's codec
    bits: int | None = None


def colours_of(clip: Clip) -> ColourTags | None:
    """What a clip says of its colours. Pictures that say nothing are sRGB."""
    if clip.reader is not None:
        return ColourTags.like(clip.reader.first_frame)
    space = clip.storage.colour_space
    return ColourTags.of_colour_space(*space) if space else None


def video_tags(painted: Clip, model: VideoReader | None, *, width: int, height: int) -> ColourTags:
    """The tags for pixels in the colours of `painted`, in a video that takes after `model`."""
    tags = colours_of(painted)
    if painted.reader is None and (tags is None or tags.is_like_srgb):
        lent = SRGB if model is None else ColourTags.like(model.first_frame)
        tags = lent if lent.is_like_srgb else SRGB
    assert tags is not None
    if tags.colorspace != UNSPECIFIED:
        return tags
    # Players guess a missing matrix from the size. It stays missing only where that does no harm.
    guessed, was = matrix_for(UNSPECIFIED, width=width, height=height), BT601
    if painted.reader is not None:
        first = painted.reader.first_frame
        was = matrix_for(UNSPECIFIED, width=first.width, height=first.height)
    return tags if guessed == was else tags._replace(colorspace=guessed)


def picture_storage(path: Path, painted: Clip, like: Clip, wishes: Wishes) -> Storage:
    """For a folder. EXR and DPX keep their format, and everything else becomes PNG.

    That includes deep TIFFs: PNG holds their 16 bits, and users' scripts look for its frames.
    """
    given = [like.storage, painted.storage]
    name = wishes.format or next((each.format for each in given if each.format in _KEPT), "png")
    if name not in PICTURE_FORMATS:
        raise FileError(path, f"a folder's --format is one of {', '.join(PICTURE_FORMATS)}")
    depths = PICTURE_FORMATS[name].depths
    if wishes.bits not in (None, *depths):
        raise FileError(path, f"{name} takes --bits {' or '.join(map(str, depths))}")
    needed = max(each.bits for each in given)
    if name == "exr" and any(each.format != "exr" and each.bits > _BITS_IN_HALF for each in given):
        needed = depths[-1]
    bits = wishes.bits or next((depth for depth in depths if depth >= needed), depths[-1])
    storage = painted.storage._replace(format=name, bits=bits)
    if (tags := colours_of(painted)) is not None and not tags.is_like_srgb:
        storage = storage._replace(colour_space=(tags.color_primaries, tags.color_trc))
        if name != "png":
            note(f"{path}: only PNG can be tagged with the HDR or wide colours of {painted.path}")
    return storage


def _usual_codec(suffix: str, model: VideoReader | None, wanted: Encoding, side: int) -> str:
    """The first that the container takes, of those that suit the frames best."""
    preferred = ["prores"] if model is not None and model.codec == "prores" else []
    if wanted.has_alpha:
        preferred += ["ffv1", "prores" if wanted.is_deep or wanted.field_order else "png"]
    was_deep_h264 = model is not None and model.codec == "h264" and model.bits > 8
    if wanted.is_deep and not was_deep_h264 and not wanted.field_order and side >= LEAST_HEVC_WIDTH:
        preferred.append("hevc")  # far more players take its 10 bits than H.264's
    possible = codecs_for(suffix)
    return next(name for name in (*preferred, *possible) if name in possible)


def video_encoding(
    path: Path,
    model: VideoReader | None,
    wishes: Wishes,
    *,
    side: int,
    bits: int,
    has_alpha: bool,
    field_order: str | None,
) -> Encoding:
    """The nearest that the file can come to frames of this kind, whose shorter side is `side`."""
    possible = codecs_for(path.suffix)
    if wishes.format not in (None, *possible):
        raise FileError(path, f"its --format is one of {', '.join(possible)}")
    if wishes.bits not in (None, *_VIDEO_DEPTHS):
        raise FileError(path, "a video takes --bits 8 or 10, or 16 in ffv1 or png")
    wanted = Encoding(
        is_deep=(wishes.bits or bits) > 8, has_alpha=has_alpha, field_order=field_order
    )
    lossless = [name for name in possible if CODECS[name].is_rgb and wishes.bits == 16]
    name = (
        wishes.format
        or next(iter(lossless), None)
        or _usual_codec(path.suffix, model, wanted, side)
    )
    codec = CODECS[name]
    if wishes.bits == 16 and not codec.is_rgb:
        raise FileError(path, f"{name} has no 16 bits; a .mkv in ffv1 has, or a .mov in png")
    has_alpha = has_alpha and codec.has_alpha
    encoding = wanted._replace(
        codec=name,
        is_deep=name == "prores"
        or (wanted.is_deep and can_be_deep(name) and not (has_alpha and name == "vp9")),
        has_alpha=has_alpha,
        field_order=field_order if codec.has_fields else None,
    )
    if model is None:
        return encoding
    if model.prores_tag in PRORES_PROFILES:
        encoding = encoding._replace(prores_profile=PRORES_PROFILES.index(model.prores_tag))
    is_full = "444" in model.first_frame.format.name and model.codec != "prores"
    return encoding._replace(chroma="444") if is_full else encoding
