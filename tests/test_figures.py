"""From the benchmarks' rows to the manual's tables and plots."""

import shutil
import sys

import pytest
import torch
from benchmarks.harness import Case, NotInstalled, Unavailable, Work, find_record, results
from benchmarks.harness.kernels import Options, time_case
from benchmarks.splat_raster import recipe
from manual import comparisons, plots, table

from kernelyard_testing import ROOT
from kernelyard_testing.processes import run

CPU = torch.device("cpu")
HEADING = ["workload", "operation", "ms", "peer ms"]


@pytest.fixture(autouse=True)
def _own_results(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "FOLDER", tmp_path / "results")


def stored(name="suite"):
    return [
        list(row.values())[: -len(results.ORIGIN_COLUMNS)]
        for row in results.load_results("cpu", name)
    ]


def test_saved_rows_say_where_they_were_measured():
    results.save_results("suite", [HEADING, ["a, b", "µ", "1.50", 3]], CPU)
    (row,) = results.load_results("cpu", "suite")
    assert stored() == [["a, b", "µ", "1.50", "3"]]
    assert f"{torch.get_num_threads()} thread" in row["machine"]
    assert row["versions"].startswith("torch " + torch.__version__[:4])


def test_a_run_replaces_only_its_own_workloads():
    first = [["a", "forward", "1", "2"], ["a", "backward", "3", "4"], ["b", "forward", "5", "6"]]
    results.save_results("suite", [HEADING, *first], CPU)
    results.save_results("suite", [HEADING], CPU)
    assert stored() == first
    results.save_results("suite", [HEADING, ["c", "forward", 7, 8], ["a", "both", 9, 10]], CPU)
    assert stored() == [["a", "both", "9", "10"], first[2], ["c", "forward", "7", "8"]]
    results.save_results("suite", [["workload", "s"], ["a", 1]], CPU)
    assert stored() == [["a", "1"]]


@pytest.mark.parametrize(("flags", "limits"), [(["--no-peers"], None), ([], "65536,65536")])
def test_partial_rows_are_not_saved(flags, limits):
    command = sys.executable, "-m", "benchmarks", "fastblend", "--only=none", "--save", *flags
    said = run(*command, cwd=ROOT, fails=True, KERNELYARD_GPU_LIMITS=limits)
    assert "--save stores whole rows" in said


def test_a_row_is_not_saved_without_a_peer_that_could_be_installed():
    def time_beside(lack, *, saving):
        def make_peer():
            raise lack("it is absent")

        case = Case("forward", lambda: torch.ones(1), make_peer, Work(1))
        options = Options(CPU, only="", peers=True, profile=False, needs_peers=saving)
        return time_case("tiny", case, 1, options, set())

    with pytest.raises(SystemExit, match="--save stores whole rows, but it is absent"):
        time_beside(NotInstalled, saving=True)
    assert time_beside(NotInstalled, saving=False).peer is None
    assert time_beside(Unavailable, saving=True).peer is None


def test_a_table_has_the_chosen_rows_and_no_empty_column(capsys):
    rows = [["a", "forward", 1, "-"], ["ab", "forward", 2, 3]]
    results.save_results("suite", [HEADING, *rows], CPU)
    table("suite", kind="cpu", workload="a", without=["operation"])
    assert capsys.readouterr().out.startswith("\n| workload | ms |\n| --- | --- |\n| a | 1 |\n\n*")
    with pytest.raises(ValueError, match="cpu/suite has no row with"):
        table("suite", kind="cpu", workload="b")


def measured_on(card, monkeypatch, *, peer_ms):
    """Stores one row, whose peers' recorded times on an H200 are 5.19, 4.95 and 3.04 ms."""
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: card)
    rows = [HEADING, ["S1M", "forward + backward", 2, peer_ms]]
    results.save_results("splat_raster/kernels", rows, torch.device("cuda"))
    pick = comparisons.Pick("kernels", {}, "gsplat")
    monkeypatch.setitem(comparisons.PICKS, "splat_raster", [pick])


@pytest.mark.parametrize(
    ("card", "peer_ms", "expected"),
    [
        ("NVIDIA H200", 6, ("Faster-GS", 1.52, True)),
        ("NVIDIA H200", "-", ("Faster-GS", 1.52, True)),
        ("NVIDIA H200", 1, ("gsplat", 0.5, False)),
        ("NVIDIA H100", 6, ("gsplat", 3, False)),
    ],
)
def test_the_fastest_peer_on_the_same_card_counts(card, peer_ms, expected, monkeypatch):
    measured_on(card, monkeypatch, peer_ms=peer_ms)
    (found,) = comparisons.comparisons("splat_raster")
    assert (found.peer, found.ratio, found.recorded) == expected


@pytest.mark.parametrize(("times", "fastest"), [((8, 4), "second"), ((4, 8), "first")])
def test_work_that_has_two_peers_is_compared_with_the_faster(times, fastest, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a card")
    rows = [["work", peer, 2, ms] for peer, ms in zip(["first", "second"], times, strict=True)]
    results.save_results("addernet/kernels", [HEADING, *rows], torch.device("cuda"))
    picks = [comparisons.Pick("kernels", {"operation": row[1]}, row[1], "work") for row in rows]
    monkeypatch.setitem(comparisons.PICKS, "addernet", picks)
    (found,) = comparisons.comparisons("addernet")
    assert (found.peer, found.ratio) == (fastest, 2)


def test_a_plot_goes_out_of_date_with_its_figures(tmp_path, monkeypatch):
    measured_on("NVIDIA H200", monkeypatch, peer_ms=6)
    plots.draw("splat_raster", path := tmp_path / "speed.svg")
    assert "1.52x Faster-GS (recorded)" in path.read_text()
    assert plots.is_current("splat_raster", path)
    measured_on("NVIDIA H200", monkeypatch, peer_ms=1)
    assert not plots.is_current("splat_raster", path)


def test_a_figure_that_was_edited_by_hand_is_found_and_put_right(tmp_path):
    pytest.importorskip("cogapp")
    shutil.copytree(ROOT / "docs", docs := tmp_path / "docs")
    page = docs / "benchmarks" / "fastblend.md"
    right = page.read_text()
    page.write_text(right.replace("x |\n", "0x |\n"))
    command = sys.executable, "-m", "manual", "--docs", docs
    assert "fastblend.md" in run(*command, cwd=ROOT, fails=True)
    run(*command, "--update", cwd=ROOT)
    assert page.read_text() == right


def test_a_training_run_is_compared_with_the_record_of_its_own_length(monkeypatch):
    monkeypatch.setattr(recipe, "DEVICE", torch.device("cuda"))
    monkeypatch.setattr(recipe, "_capture", lambda run: None)
    monkeypatch.setattr(recipe, "_measured", lambda *_: recipe.Outcome(14, 30, 0.9, 1000))
    record = find_record("splat_raster", "bonsai", "7000 steps")
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: record.card)
    heading, first, *_ = recipe.faster_gs_table()
    row = dict(zip(heading, first, strict=True))
    assert (row["ms a step"], row["ratio"]) == ("2.000", f"{record.ms / 2:.1f}x")
    assert row["recorded s"] == f"{7 * record.ms:.1f}"
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "another card")
    assert [*recipe.faster_gs_table()][1][-1] == "-"
