"""The calls into the compiled module: everything above this folder works with tensors alone."""
