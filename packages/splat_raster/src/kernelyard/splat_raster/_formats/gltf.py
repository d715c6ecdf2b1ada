"""Gaussians in glTF, by the extension KHR_gaussian_splatting: points with more attributes."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import BinaryIO, NamedTuple

import torch
from torch import Tensor

from .._runtime import blaming, some_of
from .._scene import as_origin
from . import gltf_files, marks, stored
from .axes import in_other_axes
from .documents import Document, entry, numbers, whole_number
from .gltf_files import Accessor, Asset
from .marks import Marks
from .source import Source
from .stored import Stored
from .transforms import as_rotations, transformed

_EXTENSION = "KHR_gaussian_splatting"
_UNDERSTOOD = (_EXTENSION, "KHR_mesh_quantization", "KHR_materials_unlit")
_SETTINGS = {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}
_AXES = "luf"
_FROM_AXES = (-1.0, -1.0, 1.0)  # half a turn about z
_POINTS = 0  # a primitive's mode
_VERTEX_DATA = 34962  # a buffer view's target
_MAX_DEGREE = 3
_MAX_PRIMITIVES = 2**12
_MAX_NODES = 2**16
_SPARE_GAUSSIANS = 2**18  # beyond one for each byte; nodes may show a mesh many times
_FAR_AWAY = 2.0**14  # from here on, float32's steps are over a millimetre
# For each vertical axis that a PLY can name, the turn that makes it glTF's y, as (x, y, z, w).
_HALF = math.sqrt(0.5)
_UPRIGHT = {"z": [-_HALF, 0.0, 0.0, _HALF], "x": [0.0, 0.0, -_HALF, _HALF]}


def _attributes(degree: int) -> dict[str, int]:
    """Their names and numbers of components, in the order of `Stored`'s values."""
    harmonics = [f"SH_DEGREE_{n}_COEF_{k}" for n in range(degree + 1) for k in range(2 * n + 1)]
    own = {"ROTATION": 4, "SCALE": 3, "OPACITY": 1, **dict.fromkeys(harmonics, 3)}
    return {"POSITION": 3, **{f"{_EXTENSION}:{name}": width for name, width in own.items()}}


class _Primitive(NamedTuple):
    """Gaussians, where one node puts them."""

    accessors: list[Accessor]
    """In the order of `_attributes`."""
    degree: int
    placement: Tensor
    """[4, 4] float64, to the world in a PLY's axes."""

    def read(self, rows: slice, origin: Tensor) -> Stored:
        means, quats, scales, opacities, *sh = (each.read(rows) for each in self.accessors)
        local = Stored(
            means=means,
            quats=quats.roll(1, 1),
            scales=scales.abs().log().clamp(min=stored.LEAST_LOG_SCALE),
            opacities=stored.as_logits(opacities[:, 0]),
            sh=torch.stack(sh, 1),
        )
        turned = transformed(local, self.placement[:3, :3])
        return turned._replace(means=turned.means + (self.placement[:3, 3] - origin))


def _matrix_of(node: Document) -> Tensor:
    """[4, 4], from the node to its parent."""
    if "matrix" in node:
        return numbers(node, "matrix", 16).view(4, 4).T
    matrix = torch.eye(4, dtype=torch.float64, device="cpu")
    if "rotation" in node:
        matrix[:3, :3] = as_rotations(numbers(node, "rotation", 4).roll(1)[None])[0]
    matrix[:3, :3] *= numbers(node, "scale", 3, [1, 1, 1])
    matrix[:3, 3] = numbers(node, "translation", 3, [0, 0, 0])
    return matrix


def _placed_meshes(asset: Asset, found: Marks) -> Iterator[tuple[Document, Tensor]]:
    """Each mesh that the file's scene shows, with its matrix to the world in a PLY's axes."""
    world = torch.tensor([*_FROM_AXES, 1], dtype=torch.float64, device="cpu").diag()
    if upright := _UPRIGHT.get(found.vertical):  # we turned it so, for viewers alone
        world = world @ _matrix_of({"rotation": upright}).T
    if not entry(asset.document, "scenes", list, []):  # a library of meshes
        meshes = entry(asset.document, "meshes", list, [])
        yield from ((asset.item("meshes", number), world) for number in range(len(meshes)))
        return
    scene = asset.item("scenes", asset.document.get("scene", 0))
    waiting = [(number, world) for number in reversed(entry(scene, "nodes", list, []))]
    seen = set()
    while waiting:
        number, parent = waiting.pop()
        node = asset.item("nodes", number)
        if number in seen:
            raise ValueError(f"damaged: node {number} has two parents, or is its own ancestor")
        seen.add(number)
        if len(seen) > _MAX_NODES:
            raise ValueError(f"it has more nodes than the limit of {_MAX_NODES}")
        with blaming(f"node {number}"):
            matrix = parent @ _matrix_of(node)
            if not matrix.float().isfinite().all():
                raise ValueError("its transform is too large")
            waiting += [(child, matrix) for child in reversed(entry(node, "children", list, []))]
        if "mesh" in node:
            yield asset.item("meshes", node["mesh"]), matrix


def _primitive(asset: Asset, given: Document, placement: Tensor, notes: set[str]) -> _Primitive:
    settings = entry(given["extensions"], _EXTENSION, dict)
    for key, usual in _SETTINGS.items():
        if (value := entry(settings, key, str, usual)) != usual:
            notes.add(f"its {key} is {value!r:.40}, but is taken as {usual}")
    if "indices" in given:
        notes.add("its indices are not read, so every point is used")
    if whole_number(given, "mode", default=_POINTS) != _POINTS:
        raise ValueError("mode: expected Gaussians to be points")
    present = entry(given, "attributes", dict)
    degrees = range(1, _MAX_DEGREE + 1)
    degree = max((n for n in degrees if f"{_EXTENSION}:SH_DEGREE_{n}_COEF_0" in present), default=0)
    wanted, accessors = _attributes(degree), []
    if missing := [name for name in wanted if name not in present]:
        raise ValueError(f"its Gaussians have no {some_of(missing)}")
    if dropped := sorted(present.keys() - {*wanted, "COLOR_0"}):  # that is for point viewers
        notes.add(f"these attributes are not read: {', '.join(dropped):.400}")
    for name, width in wanted.items():
        with blaming(name):
            accessors.append(asset.accessor(present[name], width))
    if len({accessor.rows for accessor in accessors}) > 1:
        raise ValueError("damaged: the attributes of its Gaussians differ in length")
    return _Primitive(accessors, degree, placement)


def _primitives(asset: Asset, found: Marks, notes: set[str]) -> list[_Primitive]:
    primitives, count = [], 0
    for mesh, placement in _placed_meshes(asset, found):
        for given in entry(mesh, "primitives", list):
            if (count := count + 1) > _MAX_PRIMITIVES:
                raise ValueError(f"it shows more primitives than the limit of {_MAX_PRIMITIVES}")
            if isinstance(given, dict) and _EXTENSION in entry(given, "extensions", dict, {}):
                primitives.append(_primitive(asset, given, placement, notes))
            else:
                notes.add("its meshes that are not Gaussians are not read")
    if not primitives and (
        count or _EXTENSION not in entry(asset.document, "extensionsUsed", list, [])
    ):
        raise ValueError(f"not a file of Gaussians: no mesh in its scene has {_EXTENSION}")
    return primitives


def _origin(primitives: list[_Primitive]) -> Tensor:
    """Where a georeferenced scene is put, which float32 cannot add to its positions; or zeros."""
    if primitives and (shift := primitives[0].placement[:3, 3]).abs().max() >= _FAR_AWAY:
        return shift
    return torch.zeros(3, dtype=torch.float64, device="cpu")


def is_gltf(source: Source) -> bool:
    is_json = source.name.endswith(".gltf") and not source.start.startswith(b"ply")
    return is_json or source.start.startswith(gltf_files.GLB_MAGIC)


def read(source: Source) -> Stored:
    notes: set[str] = set()
    with ExitStack() as opened:
        asset = Asset(source, opened)
        about = entry(asset.document, "asset", dict)
        if not (version := entry(about, "version", str)).startswith("2."):
            raise ValueError(f"expected glTF version 2, got {version!r:.40}")
        required = entry(asset.document, "extensionsRequired", list, [])
        if unknown := [f"{name!s:.60}" for name in required if name not in _UNDERSTOOD]:
            raise ValueError(f"it needs extensions that are not read: {some_of(unknown)}")
        found = marks.from_json(about.get("extras"))
        primitives = _primitives(asset, found, notes)
        counts = [primitive.accessors[0].rows for primitive in primitives]
        stored.require_count(count := sum(counts))
        if count > asset.stored_bytes + _SPARE_GAUSSIANS:
            raise ValueError(
                f"it claims {count} Gaussians, too many for {asset.stored_bytes} bytes"
            )

        shift = _origin(primitives)
        found = found._replace(origin=as_origin((shift + shift.new_tensor(found.origin)).tolist()))
        degree = max((primitive.degree for primitive in primitives), default=0)
        scene, first = Stored.empty(count, degree, found), 0
        for primitive, rows in zip(primitives, counts, strict=True):
            room, harmonics = scene.rows(slice(first, first + rows)), (primitive.degree + 1) ** 2
            room.sh[:, harmonics:] = 0
            room._replace(sh=room.sh[:, :harmonics]).filled_by(
                partial(primitive.read, origin=shift)
            )
            first += rows
    if shift.any():
        notes.add(f"float32 cannot hold its positions, so their origin is {found.origin}")
    for note in sorted(notes):
        source.note(note)
    return scene


def _rows(scene: Stored) -> Iterator[bytes]:
    """The buffer, in which each Gaussian has all its attributes together."""
    largest = torch.finfo(torch.float32).max
    for block in scene.blocks():
        means, quats, scales, opacities, sh = in_other_axes(block, _AXES).tensors()
        values = [means, quats.roll(-1, 1), scales.exp().clamp(max=largest), opacities.sigmoid()]
        yield torch.column_stack([*values, sh.flatten(1)]).numpy().astype("<f4").tobytes()


def _encode(scene: Stored) -> tuple[Document, int, Iterator[bytes]]:
    """The document without its buffer, and that buffer's length and parts."""
    scene = scene.for_quantising(degree=_MAX_DEGREE)
    document: Document = {
        "asset": {"version": "2.0", "generator": "kernelyard-splat", **marks.as_json(scene.marks)},
        "extensionsUsed": [_EXTENSION],
    }
    count, attributes = len(scene.means), _attributes(scene.degree)
    if not count:  # glTF allows no empty accessor
        return document, 0, iter(())
    accessors: list[Document] = []
    stride = 0
    for width in attributes.values():
        kind = {"componentType": gltf_files.FLOAT, "type": gltf_files.TYPE_NAMES[width]}
        accessors.append({"bufferView": 0, "byteOffset": stride, "count": count, **kind})
        stride += 4 * width
    least, most = (scene.means * scene.means.new_tensor(_FROM_AXES)).aminmax(dim=0)
    accessors[0] |= {"min": least.tolist(), "max": most.tolist()}
    primitive = {
        "mode": _POINTS,
        "attributes": {name: number for number, name in enumerate(attributes)},
        "extensions": {_EXTENSION: _SETTINGS},
    }
    upright = _UPRIGHT.get(scene.marks.vertical)
    length = count * stride
    document |= {
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, **({"rotation": upright} if upright else {})}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": [
            {"buffer": 0, "byteLength": length, "byteStride": stride, "target": _VERTEX_DATA}
        ],
    }
    return document, length, _rows(scene)


def write_glb(file: BinaryIO, scene: Stored) -> None:
    gltf_files.write_glb(file, *_encode(scene))


def write_text(file: BinaryIO, scene: Stored) -> None:
    gltf_files.write_text(file, *_encode(scene))
