"""A frame's marks of interlacing, which PyAV reaches only through FFmpeg's filters."""

from fractions import Fraction
from typing import Any

import av
import av.filter


def _filtered(frame: av.VideoFrame, name: str, argument: str) -> av.VideoFrame | None:
    graph: Any = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
    )
    graph.link_nodes(source, graph.add(name, argument), graph.add("buffersink"))
    graph.push(frame)
    try:
        filtered: av.VideoFrame = graph.pull()
    except av.BlockingIOError:  # the filter has dropped it
        return None
    return filtered


def field_order_of(frame: av.VideoFrame) -> str | None:
    """Whether the top field is first, "tff", or the bottom one, "bff"; or None if it has no fields.

    The order that FFmpeg gives for a whole stream of H.264 is often wrong.
    """
    if not frame.interlaced_frame:
        return None
    return "tff" if _filtered(frame, "select", "eq(interlace_type,TOPFIRST)") else "bff"


def marked_interlaced(frame: av.VideoFrame, field_order: str) -> av.VideoFrame:
    marked = _filtered(frame, "setfield", field_order)
    assert marked is not None
    marked.colorspace, marked.color_range = frame.colorspace, frame.color_range
    return marked
