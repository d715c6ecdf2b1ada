"""Photographs with their cameras. The readers need the extra `train`."""
