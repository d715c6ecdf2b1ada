"""`label`: from tiles to copies of them with the model's classes."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch

from .._plugin import choose_device
from .._runtime import (
    FileError,
    Group,
    Ranks,
    as_path,
    replacing,
    require_apart,
    require_writable,
    some_of,
)
from .blocks import Predictor, progress_bar
from .las_writing import LabelledCopy, Labels, require_field_name
from .maps import Maps, checked_picture
from .model import Model, as_model, files_of
from .opening import ENDINGS, PathName, open_all, own_share
from .spool import Column, Tile, scratch_file

_COPC_ENDING = ".copc.laz"


def _name_of_copy(tile: Path) -> str:
    if tile.name.lower().endswith(_COPC_ENDING):
        return tile.name[: -len(_COPC_ENDING)] + ".laz"
    return tile.name if tile.suffix.lower() in ENDINGS else f"{tile.name}.laz"


def _outputs_for(tiles: Sequence[Path], output: Path) -> list[Path]:
    if output.is_dir() or not output.suffix[1:].isalpha():
        tile_by_name: dict[str, Path] = {}
        for tile in tiles:
            other = tile_by_name.setdefault(_name_of_copy(tile).casefold(), tile)
            if other != tile:
                raise FileError(tile, f"its copy and that of {other} would have the same name")
        return [output / _name_of_copy(tile) for tile in tiles]
    if len(tiles) > 1:
        raise FileError(output, f"expected a folder, since there are {len(tiles)} tiles")
    if output.name.lower().endswith(_COPC_ENDING):
        raise FileError(output, "the copy is plain LAZ, so its name should not say .copc")
    return [output]


def _labels(tile: Tile, predictions: Column) -> Iterator[Labels]:
    for first, places in tile.chunks():
        found = predictions.read(first, len(places))
        yield Labels(places, found["code"], found["confidence"])


def label(
    model: Model | PathName,
    tiles: PathName | Iterable[PathName],
    output: PathName,
    *,
    field: str | None = None,
    confidence: bool = False,
    picture: PathName | None = None,
    unit: str | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    group: Group | None = None,
) -> list[Path]:
    """Writes a copy of each tile with the model's classes, and returns the copies' paths.

    Noise and withheld points keep their class, and all else in a file stays as it is.

    Args:
        output: a folder, or for one tile a .las or .laz file.
        field: an extra dimension to hold the predictions. The file's own classes then stay.
        confidence: whether to add each prediction's probability, as the dimension "confidence".
        picture: a .png file for maps of the first few tiles.
        unit, device, progress: as for `train`.
        group: processes that share the tiles. Each writes the copies of its own.
    """
    ranks, device = Ranks(group), choose_device(device)
    if field is not None:
        require_field_name(field)
    inputs, model, output = files_of(model), as_model(model), as_path("output", output)
    sources = open_all(tiles, unit)
    paths = [source.file.path for source in sources]
    copies = [LabelledCopy(source.file, field=field, confidence=confidence) for source in sources]
    outputs = _outputs_for(paths, output)
    require_apart(inputs=inputs + paths, outputs=outputs)
    picture = checked_picture(picture, inputs=inputs + paths)
    own = own_share(sources, ranks)
    for number in own:
        require_writable(outputs[number], ENDINGS)

    predictor, maps = Predictor(model, device), Maps(paths if picture else [])
    is_widened = torch.zeros(len(sources), dtype=torch.int32, device=device)
    points = sum(sources[number].file.count for number in own)
    with progress_bar(points, shown=progress and ranks.rank == 0) as bar:
        for number in own:
            with scratch_file() as scratch:
                tile = sources[number].read(model.voxel, scratch)
                predictions = predictor.predict(tile, bar.update)
                maps.draw(number, tile, predictions)
                codes = (int(each.codes.max(initial=0)) for each in _labels(tile, predictions))
                format_id = copies[number].format_for(max(codes, default=0))
                is_widened[number] = format_id != tile.file.format_id
                with replacing(outputs[number]) as unfinished:
                    copies[number].write(unfinished, _labels(tile, predictions), format_id)

    ranks.add_up([is_widened])
    if widened := [str(outputs[number]) for number in is_widened.nonzero()[:, 0].tolist()]:
        reason = "written as LAS 1.4, since older point formats hold no class above 31"
        warnings.warn(f"{some_of(widened)}: {reason}", stacklevel=2)
    if picture:
        maps.save(picture, ranks, device)
    return outputs
