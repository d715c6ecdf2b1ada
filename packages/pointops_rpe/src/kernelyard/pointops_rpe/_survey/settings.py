"""The defaults and choices that the command's options show. It imports no optional library."""

METRES_IN = {"metre": 1.0, "foot": 0.3048, "us-foot": 1200 / 3937}
STEPS = 1000
BATCH = 4
VOXEL = 0.5  # metres
CHECKPOINT_SECONDS = 60
