"""LAS and LAZ files as surveyors have them: what a labelled copy keeps, and what is refused."""

import random
import struct

import numpy as np
import pytest

from kernelyard_testing import shared_file, surveys
from kernelyard_testing.surveys import FOOT, as_las, labelled, save, town, town_model

surveys.require_extra()
import laspy  # noqa: E402
from laspy.vlrs.vlrlist import VLRList  # noqa: E402

from kernelyard.pointops_rpe import lidar  # noqa: E402
from kernelyard.pointops_rpe._survey import las as las_module  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*it lacks")  # the smallest towns have no trees


def with_every_field(point_format, version=None):
    """A town whose other dimensions, and two extra ones, are random."""
    points, generator = town(1, side=6), np.random.default_rng(point_format)
    las = as_las(points, point_format=point_format, version=version)
    las.add_extra_dims([laspy.ExtraBytesParams("tree", "u4"), laspy.ExtraBytesParams("n", "3f4")])
    for dimension in las.point_format.dimensions:
        if dimension.name.lower() not in (*points, "withheld", "scanner_channel"):
            shape = np.shape(las[dimension.name])
            las[dimension.name] = generator.integers(0, min(2**dimension.num_bits, 90), shape)
    return las


def assert_same_but(before, after, *changed):
    for name in set(before.point_format.dimension_names) - set(changed):
        assert np.array_equal(before[name], after[name]), name
    assert before.header.parse_crs() == after.header.parse_crs()


def agreement(las, codes):
    return np.mean(np.equal(las.classification, codes))


@pytest.mark.parametrize(
    ("point_format", "version", "endings"),
    [
        (0, "1.2", ("las", "laz")),
        (3, "1.2", ("laz", "las")),
        (5, "1.3", ("las", "laz")),
        (1, "1.4", ("laz", "laz")),
        (6, "1.4", ("las", "las")),
        (8, "1.4", ("laz", "laz")),
        (10, "1.4", ("laz", "las")),
    ],
)
def test_only_the_class_changes(point_format, version, endings, tmp_path, monkeypatch):
    monkeypatch.setattr(las_module, "CHUNK_POINTS", 50)
    before = with_every_field(point_format, version)
    truth = np.array(before.classification)
    before.classification[:] = 0
    before.write(tile := tmp_path / f"in.{endings[0]}")
    after = labelled(tile, output=tmp_path / f"out.{endings[1]}")
    assert (after.header.version, after.point_format) == (version, before.point_format)
    assert after.header.are_points_compressed == (endings[1] == "laz")
    assert_same_but(laspy.read(tile), after, "classification")
    assert agreement(after, truth) > 0.9


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_text_and_records_pass_through_byte_for_byte(encoding, tmp_path):
    las, text = with_every_field(6), "Relevé d'été à Orléans".encode(encoding).ljust(32, b"!")
    las.header.vlrs.append(laspy.VLR("OWNER...", 7, "d" * 30, b"short"))
    las.header.evlrs = VLRList([laspy.VLR("long", 8, "d" * 30, b"\xff" * 70_000)])
    las.header.extra_vlr_bytes = b"\xdd\xcc"
    las.write(tile := tmp_path / "in.las")
    content = bytearray(tile.read_bytes().replace(b"d" * 30 + b"\0\0", text))
    content[26:90] = text * 2
    content = content.replace(b"OWNER...", text[:8]).replace(b"tree\0\0\0\0", text[:8])
    tile.write_bytes(content)

    lidar.label(town_model(), tile, tmp_path / "packed.laz", device="cpu")
    lidar.label(town_model(), tmp_path / "packed.laz", tmp_path / "out.las", device="cpu")
    before, after = (np.fromfile(path, np.uint8) for path in (tile, tmp_path / "out.las"))
    (start,) = struct.unpack_from("<I", content, 96)
    classes = start + 16 + las.point_format.size * np.arange(len(las))
    assert np.array_equal(np.delete(before, classes), np.delete(after, classes))


def test_the_waveforms_of_las_1_3_are_found_again(tmp_path):
    with_every_field(4, "1.3").write(tile := tmp_path / "in.las")
    content = bytearray(tile.read_bytes())
    waveforms = struct.pack("<2x16sHQ32x", b"LASF_Spec", 65535, 5) + b"waves"
    content[6] |= 2
    struct.pack_into("<Q", content, 227, len(content))
    tile.write_bytes(content + waveforms)
    start = labelled(tile, confidence=True).header.start_of_waveform_data_packet_record
    assert (tmp_path / "labelled/in.las").read_bytes()[start:] == waveforms


@pytest.mark.parametrize("is_described", [True, False])
def test_a_field_of_its_own_and_confidence(is_described, tmp_path):
    before = with_every_field(3)
    before.classification[:3], before.withheld[3:5] = [7, 18, 9], [1, 1]
    before.write(tile := tmp_path / "in.laz")
    if not is_described:
        tile.write_bytes(tile.read_bytes().replace(b"LASF_Spec", b"some_else"))
    plain, after = labelled(tile), labelled(tile, field="guess", confidence=True)
    assert after.points.array.view("u1").reshape(len(after), -1)[:, :-5].tobytes() == bytes(
        before.points.memoryview()
    )
    assert np.array_equal(after.guess, plain.classification)
    is_left_alone = np.isin(np.arange(len(after)), [0, 1, 3, 4])
    assert np.array_equal(
        after.guess[is_left_alone], np.array(before.classification)[is_left_alone]
    )
    assert after.guess[2] != 9
    assert np.array_equal(after.confidence == 0, is_left_alone)
    assert 1 / 3 < after.confidence[~is_left_alone].min() < after.confidence.max() <= 1

    again = labelled(tmp_path / "labelled/in.laz", field="guess", confidence=True)
    assert again.points == after.points


@pytest.mark.parametrize(
    ("field", "said"),
    [("tree", "of another type"), ("Classification", "another dimension"), ("a b", "letters")],
)
def test_a_field_that_would_clash_is_refused(field, said, tmp_path):
    with_every_field(6).write(tile := tmp_path / "in.las")
    with pytest.raises(ValueError, match=said):
        labelled(tile, field=field)


@pytest.mark.parametrize(("old", "new"), [(0, 6), (3, 7), (4, 9)])
def test_a_class_above_31_widens_an_old_format(old, new, tmp_path):
    points = town(side=3)
    points["classification"] += 60
    model = lidar.train(save(points, tmp_path / "high.las"), steps=1, batch=1, device="cpu")
    before = with_every_field(old)
    before.scan_angle_rank[0] = -90
    before.write(tile := tmp_path / "in.laz")
    with pytest.warns(UserWarning, match="written as LAS 1.4"):
        after = labelled(tile, model=model)
    assert (after.point_format.id, after.header.global_encoding.wkt) == (new, True)
    assert set(after.classification) <= {62, 66}
    assert_same_but(before, after, "classification", "scan_angle_rank")
    assert np.allclose(after.scan_angle * 0.006, before.scan_angle_rank, atol=0.004)
    assert after.header.number_of_points_by_return[0] == len(before)
    assert labelled(tile, model=model, field="guess").point_format.id == old


def with_geotiff_keys(las, keys):
    entries = [1, 1, 0, len(keys), *(n for key, value in keys.items() for n in (key, 0, 1, value))]
    content = np.array(entries, "<u2").tobytes()
    las.header.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", content))
    return las


US_FOOT = 1200 / 3937


@pytest.mark.parametrize(
    ("crs", "horizontal", "vertical"),
    [
        ("EPSG:2222", FOOT, FOOT),
        ("EPSG:2263+5703", US_FOOT, 1),
        ("EPSG:2154+6360", 1, US_FOOT),
        ({1024: 1, 3072: 2263}, US_FOOT, US_FOOT),
        ({3072: 2154, 3076: 9002}, FOOT, FOOT),
        ({3072: 2154, 4099: 9003}, 1, US_FOOT),
        ({3072: 2154, 4096: 6360}, 1, US_FOOT),
        ({3072: 2222, 4096: 5030}, FOOT, FOOT),
        ({1024: 1, 2048: 4269, 3072: 32767, 3076: 9003, 4099: 9001}, US_FOOT, 1),
        ("by hand", FOOT, FOOT),
    ],
    ids=str,
)
def test_other_units_give_the_same_predictions(crs, horizontal, vertical, tmp_path):
    points = town(1, side=8)
    expected = labelled(save(points, tmp_path / "metres.las", step=1e-6), confidence=True)
    units = zip("xyz", (horizontal, horizontal, vertical), strict=True)
    points |= {axis: points[axis] / unit for axis, unit in units}
    if isinstance(crs, dict):
        las = with_geotiff_keys(as_las(points, point_format=1, crs=None, step=1e-6), crs)
    else:
        las = as_las(points, crs=crs if "EPSG" in crs else "EPSG:2154", step=1e-6)
    las.write(tile := tmp_path / "other.las")
    found = labelled(tile, confidence=True, unit="foot" if crs == "by hand" else None)
    assert agreement(found, expected.classification) == 1
    assert np.median(abs(found.confidence - expected.confidence)) < 1e-4


def test_the_header_says_which_of_two_crs_records_counts(tmp_path):
    las = with_geotiff_keys(as_las(town(side=3)), {1024: 2, 2048: 4326})
    las.write(tile := tmp_path / "in.las")
    lidar.check(tile)
    las.header.global_encoding.wkt = False
    las.write(tile)
    with pytest.raises(ValueError, match="in degrees"):
        lidar.check(tile)


@pytest.mark.parametrize(
    ("crs", "point_format", "said"),
    [
        ("EPSG:4326", 6, "are in degrees"),
        ("EPSG:4326+5703", 6, "are in degrees"),
        ("EPSG:4326", 1, "are in degrees"),
        ("EPSG:4978", 6, "geocentric"),
        (None, 1, "seems to be in degrees"),
    ],
)
def test_coordinates_that_are_no_lengths_are_refused(crs, point_format, said, tmp_path):
    points = town(side=3)
    points |= {axis: 45 + (points[axis] - points[axis].min()) / 1e5 for axis in "xy"}
    options = {"crs": crs, "point_format": point_format, "step": [1e-7, 1e-7, 0.01]}
    with pytest.raises(ValueError, match=f"in.las: .*{said}"):
        labelled(save(points, tmp_path / "in.las", **options))


def test_no_crs_is_metres_with_a_note_and_a_broken_one_is_refused(tmp_path):
    tile = save(town(1, side=6), tmp_path / "in.las")
    with pytest.warns(UserWarning, match="bare.las: it has no CRS.* metres"):
        bare = labelled(save(town(1, side=6), tmp_path / "bare.las", crs=None))
    assert agreement(bare, labelled(tile).classification) == 1
    tile.write_bytes(tile.read_bytes().replace(b"PROJCRS[", b"PROJCRS "))
    with pytest.raises(ValueError, match=r"CRS cannot be read.*--unit"):
        lidar.check(tile)


@pytest.mark.parametrize("ending", ["las", "laz"])
@pytest.mark.parametrize("count", [0, 1, 2])
def test_tiles_of_hardly_any_points(count, ending, tmp_path):
    las = as_las(town(side=3))
    las.points = las.points[:count]
    las.write(tile := tmp_path / f"in.{ending}")
    assert (
        len(labelled(tile, confidence=True, picture=tmp_path / "a.png" if not count else None))
        == count
    )


@pytest.mark.parametrize("ending", ["las", "laz"])
@pytest.mark.parametrize(
    ("place", "change", "said"),
    [
        (slice(0, None), b"", "it is empty"),
        (slice(0, 4), b"ply\n", "not a LAS or LAZ"),
        (slice(100, None), b"", "cut off"),
        (slice(-40, None), b"", "cut off"),
        (slice(25, 26), b"\x09", "LAS 1.0 to 1.4"),
        (slice(100, 104), b"\xff" * 4, "records"),
        (slice(105, 107), b"\x08\0", "smaller than its format"),
        (slice(131, 139), bytes(8), "a scale"),
        (slice(131, 139), struct.pack("<d", 1e30), "too large"),
        (slice(247, 255), struct.pack("<Q", 2**40), "it claims"),
        (slice(247, 255), bytes(8), "counts no points"),
    ],
)
def test_a_damaged_file_is_named(place, change, said, ending, tmp_path):
    tile = save(town(side=3), tmp_path / f"in.{ending}")
    content = bytearray(tile.read_bytes())
    content[place] = change
    tile.write_bytes(content)
    with pytest.raises(ValueError, match=f"in.{ending}: .*{said}"):
        labelled(tile, output=tmp_path / "out.laz")
    assert [path.name for path in tmp_path.iterdir()] == [tile.name]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("ending", ["las", "laz"])
def test_any_changed_byte_is_read_or_refused(ending, tmp_path):
    tile = save(town(side=3), tmp_path / f"in.{ending}", point_format=3)
    whole, draw, refusals = tile.read_bytes(), random.Random(0), []
    for _ in range(200):
        content = bytearray(whole)
        content[draw.choice([draw.randrange(90, 600), -draw.randrange(1, 20)])] = draw.randrange(
            256
        )
        tile.write_bytes(content)
        try:
            lidar.check(tile)
            list(las_module.LasFile(tile).chunks())
        except ValueError as error:
            refusals.append(str(error))
    assert refusals
    assert all(said.startswith(f"{tile}: ") for said in refusals)


@pytest.mark.filterwarnings("ignore:.*no CRS")
@pytest.mark.parametrize(
    ("name", "copy"),
    [
        ("test_data_77050_627755_LA93_IGN69.copc.laz", "test_data_77050_627755_LA93_IGN69.laz"),
        ("file_with_both_wkt_and_geotiff_vlrs.las", "file_with_both_wkt_and_geotiff_vlrs.las"),
    ],
)
def test_other_programs_files(name, copy, tmp_path):
    tile = shared_file(f"data/pointops_rpe/surveys/{name}")
    before, after = laspy.read(tile), labelled(tile, output=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [copy]
    assert_same_but(before, after, "classification")
    owners = [[r.user_id for r in (*x.vlrs, *x.evlrs)] for x in (before, after)]
    assert owners[1] == [owner for owner in owners[0] if owner != "copc"]


def test_copc_loses_its_index_and_that_part_of_its_name(tmp_path):
    las = as_las(town(side=3))
    las.header.vlrs.insert(0, laspy.VLR("copx", 1, "", bytes(160)))
    las.header.evlrs = VLRList([laspy.VLR(owner, 1000, "", bytes(32)) for owner in ("copx", "me")])
    las.write(tile := tmp_path / "a.COPC.laz")
    tile.write_bytes(tile.read_bytes().replace(b"copx", b"copc"))
    assert [record.user_id for record in labelled(tile).evlrs] == ["me"]
    assert b"copc" not in (tmp_path / "labelled/a.laz").read_bytes()
