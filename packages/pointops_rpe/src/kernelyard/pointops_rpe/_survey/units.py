"""The length of a file's units in metres, from its coordinate reference system (CRS)."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pyproj
from pyproj.database import get_codes, get_units_map
from pyproj.exceptions import CRSError

from .._runtime import FileError
from .las import HAS_WKT, LasFile
from .settings import METRES_IN

WKT = (b"LASF_Projection", 2112)
GEOTIFF = (b"LASF_Projection", 34735)
# GeoTIFF's keys, and the values that matter here.
_MODEL, _GEOGRAPHIC_CRS, _PROJECTED_CRS, _LINEAR_UNIT = 1024, 2048, 3072, 3076
_VERTICAL_CRS, _VERTICAL_UNIT = 4096, 4099
_GEOGRAPHIC_MODEL, _GEOCENTRIC_MODEL = 2, 3
_USER_DEFINED = 32767
_FINEST_LENGTH = 1e-5  # no survey stores a length in smaller steps, but an angle needs them

_REPROJECT = "reproject it to a map projection first"
_IN_DEGREES = f"its coordinates are in degrees; {_REPROJECT}"
_GEOCENTRIC = f"its coordinates are geocentric, so z is not a height; {_REPROJECT}"
_NAME_THE_UNIT = "name its unit of length with --unit"


class _Units(NamedTuple):
    """In metres, or None where the file does not say."""

    horizontal: float | None = None
    vertical: float | None = None


def _of_crs(file: LasFile, crs: Any) -> _Units:
    if crs.is_geographic or crs.is_geocentric:
        raise FileError(file.path, _IN_DEGREES if crs.is_geographic else _GEOCENTRIC)
    by_is_vertical = {
        axis.direction in ("up", "down"): axis.unit_conversion_factor for axis in crs.axis_info
    }
    return _Units(by_is_vertical.get(False), by_is_vertical.get(True))


def _of_wkt(file: LasFile) -> _Units:
    text = (file.content(WKT) or b"").partition(b"\0")[0].decode(errors="replace")
    if not text.strip("'\" \r\n"):  # some writers store empty quotes for no CRS
        return _Units()
    return _of_crs(file, pyproj.CRS.from_wkt(text.strip()))


def _geotiff_keys(file: LasFile) -> dict[int, int]:
    """The keys whose values are EPSG's codes or GeoTIFF's own."""
    content = file.content(GEOTIFF) or b""
    entries = np.frombuffer(content, "<u2", len(content) // 8 * 4).reshape(-1, 4)[1:].tolist()
    return {key: value for key, place, _, value in entries if not place and value}


def _of_geotiff(file: LasFile) -> _Units:
    keys = _geotiff_keys(file)
    if _MODEL in keys:
        is_geographic = keys[_MODEL] == _GEOGRAPHIC_MODEL
    else:  # a projection may name the geographic CRS that it starts from
        is_geographic = _GEOGRAPHIC_CRS in keys and _LINEAR_UNIT not in keys
    if keys.get(_MODEL) == _GEOCENTRIC_MODEL:
        raise FileError(file.path, _GEOCENTRIC)
    if is_geographic and _PROJECTED_CRS not in keys:
        raise FileError(file.path, _IN_DEGREES)

    def unit(key: int) -> float | None:
        if key not in keys:
            return None
        for known in get_units_map(auth_name="EPSG", category="linear").values():
            if known.code == str(keys[key]):
                return float(known.conv_factor)
        raise CRSError(f"no unit of length has the code {keys[key]}")

    # A unit's own key wins: files in feet often name the CRS that is defined in metres.
    horizontal, vertical = unit(_LINEAR_UNIT), unit(_VERTICAL_UNIT)
    if not horizontal and keys.get(_PROJECTED_CRS, _USER_DEFINED) < _USER_DEFINED:
        horizontal = _of_crs(file, pyproj.CRS.from_epsg(keys[_PROJECTED_CRS])).horizontal
    # GeoTIFF 1.0 has codes of its own for vertical systems, which say nothing of the unit.
    if not vertical and str(keys.get(_VERTICAL_CRS)) in get_codes("EPSG", "VERTICAL_CRS"):
        vertical = _of_crs(file, pyproj.CRS.from_epsg(keys[_VERTICAL_CRS])).vertical
    return _Units(horizontal, vertical)


def geotiff_as_wkt(file: LasFile) -> bytes | None:
    """The content of a WKT record for the file's GeoTIFF keys, if EPSG's codes say all of it."""
    keys = _geotiff_keys(file)
    try:
        parts = [
            pyproj.CRS.from_epsg(keys[k]) for k in (_PROJECTED_CRS, _VERTICAL_CRS) if k in keys
        ]
        if _PROJECTED_CRS not in keys:
            return None
        crs = pyproj.crs.CompoundCRS(parts[0].name, parts) if len(parts) > 1 else parts[0]
        if not np.allclose(_each_axis(_of_crs(file, crs)), _each_axis(_of_geotiff(file))):
            return None
        return str(crs.to_wkt("WKT1_GDAL")).encode() + b"\0"
    except CRSError:
        return None


def _each_axis(units: _Units) -> np.ndarray:
    horizontal = units.horizontal or 1.0
    return np.array([horizontal, horizontal, units.vertical or horizontal])


def _looks_like_degrees(file: LasFile) -> bool:
    bounds, (step, _, vertical_step) = file.header["bounds"], abs(file.header["scales"])
    on_the_globe = abs(bounds[0]).max() <= 360 and abs(bounds[1]).max() <= 90
    is_tiny = np.ptp(bounds[:2], axis=1).max() < 1
    return bool(on_the_globe and step <= _FINEST_LENGTH and (is_tiny or vertical_step > 10 * step))


def metres_per_unit(file: LasFile, unit: str | None) -> np.ndarray:
    """[3] for x, y and z. `unit` overrules the file. Heights with no unit take that of x and y."""
    if unit is not None:
        return _each_axis(_Units(METRES_IN[unit]))
    # A file may have both kinds of record, and its header then says which one counts.
    readers = (
        (_of_wkt, _of_geotiff) if file.header["encoding"] & HAS_WKT else (_of_geotiff, _of_wkt)
    )
    units, failure = _Units(), None
    for reader in readers:
        try:
            found = reader(file)
        except CRSError as error:
            failure = error
            continue
        units = _Units(found.horizontal, units.vertical or found.vertical)
        if units.horizontal:
            return _each_axis(units)
    if failure:
        raise FileError(file.path, f"its CRS cannot be read; {_NAME_THE_UNIT}") from failure
    if file.count and _looks_like_degrees(file):
        reason = f"it has no CRS, and seems to be in degrees; {_REPROJECT}, or {_NAME_THE_UNIT}"
        raise FileError(file.path, reason)
    warnings.warn(f"{file.path}: it has no CRS, so it is taken to be in metres", stacklevel=2)
    return _each_axis(units)
