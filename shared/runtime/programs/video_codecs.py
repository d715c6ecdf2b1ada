"""The codecs that videos are written in, and what each can hold."""

from typing import NamedTuple

import av


class Codec(NamedTuple):
    encoder: str  # FFmpeg's name
    suffixes: tuple[str, ...]  # of the containers that take it
    options: dict[str, str]
    has_quality: bool = False  # whether it takes a constant rate factor
    has_alpha: bool = False
    has_fields: bool = False  # whether it can be marked as interlaced
    is_rgb: bool = False  # if so it is lossless, and has 16 bits where the others have 10


_MPEG_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv")
# A container's usual codec is the first that it takes.
CODECS = {
    "h264": Codec(
        "libx264", _MPEG_SUFFIXES, {"preset": "veryfast"}, has_quality=True, has_fields=True
    ),
    "hevc": Codec(
        "libx265",
        _MPEG_SUFFIXES,
        {"preset": "veryfast", "x265-params": "log-level=none"},
        has_quality=True,
    ),
    # b=0 makes it go by quality alone.
    "vp9": Codec(
        "libvpx-vp9",
        (".webm", ".mkv"),
        {"row-mt": "1", "cpu-used": "4", "b": "0"},
        has_quality=True,
        has_alpha=True,
    ),
    "prores": Codec("prores_ks", (".mov", ".mkv"), {}, has_alpha=True, has_fields=True),
    "ffv1": Codec("ffv1", (".mkv",), {}, has_alpha=True, has_fields=True, is_rgb=True),
    "png": Codec("png", (".mov",), {}, has_alpha=True, is_rgb=True),
}
SUFFIXES = (*_MPEG_SUFFIXES, ".webm")  # of the files that can be written
LEAST_HEVC_WIDTH = 64  # x265 writes past its buffers in narrower frames
PRORES_PROFILES = ("apco", "apcs", "apcn", "apch", "ap4h", "ap4x")  # their tags, from Proxy to XQ
_PRORES_HQ, _PRORES_4444 = 3, 4
_RGB_FORMATS = {  # by depth, and then without alpha and with
    "ffv1": {False: ("bgr0", "bgra"), True: ("rgb48le", "rgba64le")},
    "png": {False: ("rgb24", "rgba"), True: ("rgb48be", "rgba64be")},
}


class Encoding(NamedTuple):
    """What a video stream is to hold, as far as its codec can."""

    codec: str = "h264"
    is_deep: bool = False  # whether it has more than 8 bits
    has_alpha: bool = False
    chroma: str = "420"  # which players prefer; or "422" or "444"
    field_order: str | None = None  # "tff" or "bff" if it is interlaced
    prores_profile: int = _PRORES_HQ

    def pixel_format(self, *, width: int, height: int) -> str:
        """Chroma is not subsampled where the sides do not divide."""
        if self.codec in _RGB_FORMATS:
            return _RGB_FORMATS[self.codec][self.is_deep][self.has_alpha]
        if self.codec == "prores":
            if self.has_alpha:
                return "yuva444p10le"
            return "yuv444p10le" if self.prores_profile >= _PRORES_4444 else "yuv422p10le"
        if self.has_alpha:
            return "yuva420p"
        rows = 4 if self.field_order else 2
        chroma = "444" if width % 2 or height % rows else self.chroma
        return f"yuv{chroma}p{'10le' if self.is_deep else ''}"

    def options(self, quality: int) -> dict[str, str]:
        codec = CODECS[self.codec]
        options = dict(codec.options)
        if codec.has_quality:
            options["crf"] = str(quality)
        if self.codec == "prores":
            options["profile"] = str(max(self.prores_profile, _PRORES_4444 * self.has_alpha))
        if self.field_order:
            options["flags"] = "+ildct+ilme"
            options["field_order"] = "tb" if self.field_order == "tff" else "bt"
        return options


def codecs_for(suffix: str) -> list[str]:
    """Those that this container takes, the usual one first."""
    return [name for name, codec in CODECS.items() if suffix.lower() in codec.suffixes]


def can_be_deep(codec: str) -> bool:
    """For VP9 that depends on how FFmpeg was built."""
    formats = av.Codec(CODECS[codec].encoder, "w").video_formats or ()
    return any(each.components[0].bits > 8 for each in formats if each.components)
