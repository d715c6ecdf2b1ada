"""Times each kernel beside its fastest peer. Run `python -m benchmarks --help`."""
