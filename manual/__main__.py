"""Checks that the manual's generated tables and plots are current, or writes them anew."""

import argparse
import sys
from pathlib import Path

from cogapp import Cog

from . import plots
from .comparisons import PICKS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m manual", description=__doc__)
    parser.add_argument("--update", action="store_true", help="rewrite what is out of date")
    parser.add_argument("--docs", type=Path, default=Path("docs"), metavar="FOLDER")
    options = parser.parse_args()
    pages = map(str, sorted(options.docs.rglob("*.md")))
    mode = "-r" if options.update else "--check"
    failed = Cog().main(["cog", mode, "-P", "--verbosity=1", "-p", "from manual import *", *pages])
    for plugin in PICKS:
        if not plots.is_current(plugin, path := options.docs / "pictures" / f"{plugin}-speed.svg"):
            if options.update:
                plots.draw(plugin, path)
            else:
                print(f"{path} shows other figures than the benchmarks' results")
                failed = True
    if failed:
        sys.exit(1 if options.update else "Run `nox -s docs -- --update`.")


if __name__ == "__main__":
    main()
