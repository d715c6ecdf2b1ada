"""The demos that `python -m examples` runs. Each has `run(device)`, which returns pictures."""
