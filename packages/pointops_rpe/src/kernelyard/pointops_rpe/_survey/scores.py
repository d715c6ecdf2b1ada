"""The figures that follow from a confusion matrix, and their table."""

from collections.abc import Collection, Sequence
from statistics import mean
from typing import Any

import numpy as np

from .classes import name_of


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column is set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


class Scores:
    """What `evaluate` returns. Printing it gives the command's tables."""

    def __init__(
        self,
        _confusion: np.ndarray,
        _trained: Collection[int],
        _tiles: Sequence[str],
        _left_out: int,
    ) -> None:
        codes = np.flatnonzero(_confusion.any(0) | _confusion.any(1))
        self._codes: list[int] = codes.tolist()
        self._confusion = _confusion[np.ix_(codes, codes)]
        self._trained, self._tiles, self._left_out = _trained, list(_tiles), _left_out

    @property
    def classes(self) -> dict[int, dict[str, Any]]:
        """For each class that the tiles have or the model gave: its "points", "iou", "precision"
        and "recall", which are None where they divide by 0, and whether it was "trained" on."""
        hits = self._confusion.diagonal().tolist()
        truths, founds = self._confusion.sum(1).tolist(), self._confusion.sum(0).tolist()
        return {
            code: {
                "points": truth,
                "iou": _ratio(hit, truth + found - hit),
                "precision": _ratio(hit, found),
                "recall": _ratio(hit, truth),
                "trained": code in self._trained,
            }
            for code, hit, truth, found in zip(self._codes, hits, truths, founds, strict=True)
        }

    @property
    def confusion(self) -> list[list[int]]:
        """Rows are the tiles' classes and columns the model's, both in the order of `classes`."""
        return self._confusion.tolist()

    @property
    def miou(self) -> float:
        """The mean IoU of the classes that the tiles have. One never trained on counts as 0."""
        return mean(each["iou"] for each in self.classes.values() if each["points"])

    @property
    def accuracy(self) -> float:
        return float(self._confusion.trace() / self._confusion.sum())

    def as_dict(self) -> dict[str, Any]:
        """All the figures, as the command's --json prints them."""
        known = [
            each["iou"] for each in self.classes.values() if each["points"] and each["trained"]
        ]
        return {
            "tiles": self._tiles,
            "points": int(self._confusion.sum()),
            "points_left_out": self._left_out,
            "miou": self.miou,
            "miou_of_trained": mean(known) if known else None,
            "accuracy": self.accuracy,
            "classes": self.classes,
            "confusion": self.confusion,
        }

    def __str__(self) -> str:
        rows, remarks = [["class", "points", "IoU", "precision", "recall"]], [""]
        for code, each in self.classes.items():
            ratios = (each[name] for name in ("iou", "precision", "recall"))
            shown = ("-" if ratio is None else f"{ratio:.3f}" for ratio in ratios)
            rows.append([name_of(code), f"{each['points']:,}", *shown])
            remark = "" if each["points"] else "  not in the tiles, so not in the mean"
            remarks.append(remark if each["trained"] else "  never trained on")
        by_class = "\n".join(map(str.__add__, _aligned(rows).splitlines(), remarks))

        matrix = [["file \\ model", *map(str, self._codes)]]
        for code, counts in zip(self._codes, self.confusion, strict=True):
            matrix.append([name_of(code), *(f"{count:,}" for count in counts)])

        figures = self.as_dict()
        summary = f"mIoU {self.miou:.3f}"
        if figures["miou_of_trained"] not in (None, self.miou):
            summary += f" ({figures['miou_of_trained']:.3f} without the classes never trained on)"
        summary += f", accuracy {self.accuracy:.3f}, on {figures['points']:,} points"
        if self._left_out:
            summary += f"; {self._left_out:,} more are ignored, in class 0, noise or withheld"
        return f"{by_class}\n\n{_aligned(matrix)}\n\n{summary}"
