"""PatchMatch: the levels of a pyramid, the search through them, and batches of frame pairs."""
