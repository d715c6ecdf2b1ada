"""The operators: schemas, allocation, fakes and autograd around the compiled kernels."""
