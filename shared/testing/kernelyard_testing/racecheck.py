"""A way round racecheck's abort in torch's own half-precision matrix products on Hopper."""

import functools

import torch

_PRODUCTS = ("mm", "addmm", "bmm")


def _in_float32(kernel, keys, *tensors, **factors):
    dtype = tensors[0].dtype
    if dtype not in (torch.float16, torch.bfloat16):
        return kernel.call_boxed(keys, *tensors, **factors)
    return kernel.call_boxed(keys, *(x.float() for x in tensors), **factors).to(dtype)


@functools.cache  # the replacements last as long as the library that holds them
def multiply_in_float32(dispatch_key):
    """Has torch compute such products in float32, and round them. It needs torch 2.9 or later."""
    library = torch.library.Library("aten", "IMPL")
    for name in _PRODUCTS:
        kernel = torch.library.get_kernel(f"aten::{name}", dispatch_key)
        library.impl(name, functools.partial(_in_float32, kernel), dispatch_key, with_keyset=True)
    return library
