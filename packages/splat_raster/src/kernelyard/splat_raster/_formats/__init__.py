"""Files of Gaussians. `files` is the door: it imports the rest, which need NumPy, late."""
