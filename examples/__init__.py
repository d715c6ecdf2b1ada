"""Each plugin at work on real data. Run `python -m examples --help`."""
