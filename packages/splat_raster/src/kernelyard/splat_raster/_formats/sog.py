"""PlayCanvas's SOG, version 2: `meta.json`, and pictures in which pixel i is Gaussian i.

This is the meaning of the pixels. `sog_files.py` stores them.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._runtime import blaming
from . import marks, packing, stored
from .codebook import CODEBOOK_SIZE, fit_codebook, nearest_codes
from .documents import Document, entry, numbers, whole_number
from .palette import fit_palette
from .precision import note_coarse_positions
from .stored import Stored

# Given a picture's name and the number of pixels that are needed, it returns [H, W, 4] uint8.
ReadPicture = Callable[[str, int], Tensor]

_VERSION = 2
_ANTIALIASED = "antialiased"  # a value of "model"
_NAMES = ("means_l.webp", "means_u.webp", "scales.webp", "quats.webp", "sh0.webp")
_CENTROIDS, _LABELS = "shN_centroids.webp", "shN_labels.webp"
_MAX_SIDE = 16383  # of a WebP
_MAX_WORD = 2**16 - 1
_FIRST_LARGEST = 252  # the alpha of a quaternion whose w is left out
_ENTRIES_PER_ROW = 64  # of the palette
_PALETTE_SIZES = 2**12, 2**16  # the least that is written, and the most that a label reaches
_GAUSSIANS_PER_ENTRY = 8  # an entry is as large as two Gaussians, so it must serve many


def _pictures(part: Document, count: int) -> list[str]:
    names = entry(part, "files", list)
    if len(names) != count or not all(isinstance(name, str) for name in names):
        raise ValueError(f"files: expected {count} names, got {names!r:.60}")
    return names


def _codebook(part: Document) -> Tensor:
    return numbers(part, "codebook", CODEBOOK_SIZE).float()


def _palette(part: Document, read_picture: ReadPicture) -> Tensor:
    """[C, K, 3]: the harmonics above degree 0 that the Gaussians share."""
    size = whole_number(part, "count", least=1, most=_PALETTE_SIZES[1])
    per_entry = (whole_number(part, "bands", least=1, most=3) + 1) ** 2 - 1
    name, width = _pictures(part, 2)[0], _ENTRIES_PER_ROW * per_entry
    pixels = read_picture(name, size * per_entry)
    if pixels.shape[1] != width:
        raise ValueError(f"{name}: expected a width of {width}, got {pixels.shape[1]}")
    return _codebook(part)[pixels.view(-1, per_entry, 4)[:size, :, :3].long()]


def count_of(meta: Document) -> int:
    """The number of Gaussians in a document that is known to be of the right version."""
    if "version" not in meta and not {"means", "quats"} <= meta.keys():
        raise ValueError("not a SOG scene: it has no version, means and quats")
    if (version := meta.get("version", 1)) != _VERSION:
        raise ValueError(f"expected SOG version {_VERSION}, got {version!r:.40}")
    stored.require_count(count := whole_number(meta, "count"))
    return count


def decode(meta: Document, read_picture: ReadPicture, *, note: Callable[[str], None]) -> Stored:
    count = count_of(meta)

    def pixels(name: str) -> Tensor:
        return read_picture(name, count).view(-1, 4)[:count]

    with blaming("means"):
        part = entry(meta, "means", dict)
        least, most = numbers(part, "mins", 3), numbers(part, "maxs", 3)
        low_bytes, high_bytes = map(pixels, _pictures(part, 2))
    with blaming("quats"):
        (quats,) = map(pixels, _pictures(entry(meta, "quats", dict), 1))
        if (quats[:, 3] < _FIRST_LARGEST).any():
            raise ValueError(f"damaged: expected alphas of {_FIRST_LARGEST} or more")
    with blaming("scales"):
        part = entry(meta, "scales", dict)
        scale_codebook, (scales,) = _codebook(part), map(pixels, _pictures(part, 1))
    with blaming("sh0"):
        part = entry(meta, "sh0", dict)
        dc_codebook, (colours,) = _codebook(part), map(pixels, _pictures(part, 1))
    palette, labels = dc_codebook.new_empty(1, 0, 3), colours.new_zeros(count).long()
    if "shN" in meta:
        with blaming("shN"):
            part = entry(meta, "shN", dict)
            palette, label_bytes = _palette(part, read_picture), pixels(_pictures(part, 2)[1])
            labels = label_bytes[:, 0] + 256 * label_bytes[:, 1].long()
            if (labels >= len(palette)).any():
                raise ValueError(f"damaged: a label is past the {len(palette)} centroids")

    def decode_rows(rows: slice) -> Stored:
        words = low_bytes[rows, :3] + 256 * high_bytes[rows, :3].double()
        logs = torch.lerp(least, most, words / _MAX_WORD)
        smallest = math.sqrt(2) * (quats[rows, :3].float() / 255 - 0.5)
        return Stored(
            means=logs.sign() * logs.abs().expm1(),
            quats=packing.with_largest(quats[rows, 3] - _FIRST_LARGEST, smallest),
            scales=scale_codebook[scales[rows, :3].long()],
            opacities=stored.as_logits(colours[rows, 3].float() / 255),
            sh=torch.cat([dc_codebook[colours[rows, None, :3].long()], palette[labels[rows]]], 1),
        )

    found = marks.from_json(entry(meta, "asset", dict, {}).get("extras"))
    if (model := meta.get("model")) not in (None, "default", _ANTIALIASED):
        note(f"its model {model!r:.40} is not known, so it is drawn in the usual way")
    found = found._replace(antialiased=model == _ANTIALIASED)
    return Stored.empty(count, math.isqrt(palette.shape[1]), found).filled_by(decode_rows)


def _as_picture(channels: Tensor, width: int, height: int) -> Tensor:
    """[height, width, 4] uint8 from bytes [N, up to 4]. What is not given is opaque black."""
    picture = torch.tensor([0, 0, 0, 255], dtype=torch.uint8, device="cpu").repeat(
        height * width, 1
    )
    picture[: len(channels), : channels.shape[1]] = channels
    return picture.view(height, width, 4)


def _as_logs(means: Tensor) -> Tensor:
    """Positions are stored so, which keeps far Gaussians from taking most of the range."""
    return means.double().abs().log1p().copysign(means)


def _encode_harmonics(scene: Stored) -> tuple[Document, Tensor, Tensor]:
    """Their entry, the picture of the palette, and each Gaussian's label as two bytes."""
    least, most = _PALETTE_SIZES
    size = min(max(len(scene.means) // _GAUSSIANS_PER_ENTRY, least), most)
    palette, labels = fit_palette(scene, size)
    codebook = fit_codebook(palette)
    picture = _as_picture(
        nearest_codes(palette, codebook).view(-1, 3),
        width=_ENTRIES_PER_ROW * palette.shape[1],
        height=math.ceil(len(palette) / _ENTRIES_PER_ROW),
    )
    part = {"count": len(palette), "bands": scene.degree, "codebook": codebook.tolist()}
    return part, picture, torch.stack([labels & 255, labels >> 8], 1).byte()


def encode(scene: Stored) -> tuple[Document, dict[str, Tensor]]:
    """The content of `meta.json`, and the pictures [H, W, 4] uint8 by their names."""
    scene = scene.for_quantising(degree=3)
    count, order = len(scene.means), stored.morton_order(scene.means)
    width = 4 * max(1, math.ceil(math.sqrt(count) / 4))
    height = 4 * max(1, math.ceil(count / width / 4))
    if width > _MAX_SIDE:
        raise ValueError(f"means: SOG holds {_MAX_SIDE // 4 * 4}^2 Gaussians, got {count}")
    extremes = (scene.means if count else scene.means.new_zeros(1, 3)).aminmax(dim=0)
    least, most = map(_as_logs, extremes)
    step = (most - least) / _MAX_WORD
    note_coarse_positions(scene, ((1 + scene.means.abs()) * step.float()).amax(1))
    scale_codebook, dc_codebook = fit_codebook(scene.scales), fit_codebook(scene.sh[:, 0])

    def channels(block: Stored) -> list[Tensor]:
        """For each of `_NAMES`."""
        words = ((_as_logs(block.means) - least) / step).nan_to_num(0).round()
        largest, smallest = packing.three_smallest(block.quats)
        colours = nearest_codes(block.sh[:, 0], dc_codebook)
        levels = [
            words % 256,
            words // 256,
            nearest_codes(block.scales, scale_codebook).float(),
            torch.column_stack([255 * (smallest / math.sqrt(2) + 0.5), _FIRST_LARGEST + largest]),
            torch.column_stack([colours, 255 * block.opacities.sigmoid()]),
        ]
        return [packing.as_bytes(level) for level in levels]

    columns = stored.joined(map(channels, scene.blocks(order)), count)
    pictures = {
        n: _as_picture(each, width, height) for n, each in zip(_NAMES, columns, strict=True)
    }
    low, high, scales, quats, colours = _NAMES
    meta: Document = {
        "version": _VERSION,
        "asset": {"generator": "kernelyard-splat", **marks.as_json(scene.marks)},
        "count": count,
        "means": {"mins": least.tolist(), "maxs": most.tolist(), "files": [low, high]},
        "scales": {"codebook": scale_codebook.tolist(), "files": [scales]},
        "quats": {"files": [quats]},
        "sh0": {"codebook": dc_codebook.tolist(), "files": [colours]},
    }
    if scene.marks.antialiased:
        meta["model"] = _ANTIALIASED
    if scene.degree and count:
        part, pictures[_CENTROIDS], labels = _encode_harmonics(scene)
        pictures[_LABELS] = _as_picture(labels[order], width, height)
        meta["shN"] = {**part, "files": [_CENTROIDS, _LABELS]}
    return meta, pictures
