"""Puts kernels behind fastops in this process: the real ones on a GPU, and else the emulator's."""

import torch

from fastops import _extension
from tests.helpers import ON_GPU


def set_up():
    if not ON_GPU:
        from tests import emulator
        from tests.emulator import compiler, dropout

        _extension.native, _extension.record = emulator.load(), {}
        dropout.install()
        compiler.install()
        torch.set_num_threads(1)
    elif isinstance(_extension.native, _extension.Unavailable):
        raise RuntimeError(f"There is a GPU but no extension: {_extension.native.advice}")
    # Comparisons go through convolutions, which must keep float32's precision and repeat.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
