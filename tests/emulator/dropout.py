"""Makes eager's dropout on the CPU draw as PyTorch's CUDA kernel would on the emulated GPU.

This follows that kernel's threads through their loops. On a GPU, the kernel itself is the oracle.
"""

import functools
import itertools
import os
import warnings

import numpy as np
import torch

RESIDENT_THREADS = 512 * int(os.environ.get("FASTOPS_EMULATE_SMS", "2"))
LOW = 2**32 - 1


def philox(seed, counter, subsequences):
    """The four words of each subsequence, as columns."""
    words = [counter & LOW, counter >> 32 & LOW, subsequences & LOW, subsequences >> 32]
    a, b, c, d = np.broadcast_arrays(*(np.asarray(x, np.uint64) for x in words))
    for step in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        keys = (seed + step * 0x9E3779B9) & LOW, ((seed >> 32) + step * 0xBB67AE85) & LOW
        a, c = second >> 32 ^ b ^ keys[0], first >> 32 ^ d ^ keys[1]
        b, d = second & LOW, first & LOW
    return np.stack([a, b, c, d], 1)


def _uniforms(numel, vec_size):
    threads = min(-(-numel // 256) * 256, RESIDENT_THREADS)
    # As runtime/device.h does it.
    taken = torch.empty(2 + -(-numel // (4 * threads)) * 4, dtype=torch.int64)
    seed, offset = (x % 2**64 for x in taken.random_(-(2**63), None)[:2].tolist())
    draws = (philox(seed, i, np.arange(threads)) for i in itertools.count(offset // 4))
    iterations = []
    for _ in range(0, numel, threads * (4 if vec_size == 1 else vec_size)):
        words = np.hstack([next(draws) for _ in range(-(-vec_size // 4))])
        iterations.append((words.T if vec_size == 1 else words[:, :vec_size]).ravel())
    return np.concatenate(iterations)[:numel].astype(np.float32) * 2.0**-32 + 2.0**-33


def _native_dropout(x, p, train):
    result, vec_size = torch.empty_like(x), 16 // x.itemsize
    if not torch._prims_common.is_non_overlapping_and_dense_or_false(x):
        vec_size = 1
    while x.numel() % vec_size or x.data_ptr() % (vec_size * x.itemsize):
        vec_size //= 2
    wide = torch.promote_types(x.dtype, torch.float32)
    keep = torch.tensor(1 - p, dtype=wide).item()
    mask = torch.from_numpy(_uniforms(x.numel(), vec_size)).double() < keep
    mask = mask.view(x.shape) if vec_size == 1 else mask.as_strided(x.shape, x.stride())
    result.copy_(x.to(wide) * mask * (1 / keep))
    return result, torch.empty_like(x, dtype=torch.bool).copy_(mask)


def _dropout(x, p, train):
    if train and 0 < p < 1 and x.numel() and x.is_floating_point():
        return torch.native_dropout(x, p, train)[0]
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    return torch.ops.aten.dropout.default._op_dk(composite, x, p, train)


@functools.cache  # The overrides last as long as the library does.
def install():
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        library.impl("native_dropout", _native_dropout, "CPU")
    for key in ("CPU", "AutogradCPU"):
        library.impl("dropout", _dropout, key)
    return library
