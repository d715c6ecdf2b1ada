"""The operators: schemas, allocation and gradients. Only this folder calls the compiled module."""
