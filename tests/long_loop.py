"""Runs the program that its argument names many times, and prints what each step leaks, as JSON.

With `--leak`, each step also leaks the smallest block that malloc has.
"""

import ctypes
import gc
import json
import sys
from contextlib import suppress

import torch

import fastops
from tests import backend
from tests.helpers import ON_GPU
from tests.programs import make_input, make_program, result_and_gradients

WARM_UP_STEPS = 2000 if ON_GPU else 500
# On a GPU the heap wanders by up to 100 KB in plain PyTorch too. Over this many steps that is 5
# bytes a step, and the smallest leak is 32.
STEPS = 20_000 if ON_GPU else 500


class MallocInfo(ctypes.Structure):
    NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in NAMES.split()]


LIBC = ctypes.CDLL(None)
LIBC.mallinfo2.restype = MallocInfo


def memory_in_use():
    gc.collect()
    if ON_GPU:
        torch.cuda.synchronize()
    heap = LIBC.mallinfo2()
    return {
        # A large block, such as a list that keeps growing, is mapped by itself.
        "heap bytes": heap.uordblks + heap.hblkhd,
        "Python objects": sys.getallocatedblocks(),
        "GPU bytes": torch.cuda.memory_allocated(),
    }


def step(program, x):
    with fastops.enabled(), fastops.strict():
        result_and_gradients(program, program, x)
        program(x)  # A graph that backward never frees.
        with suppress(fastops.FallbackError):
            fastops.sum(x.long())
    fastops.sum(x.long())


def growth_per_step(program, x):
    def run(steps):
        for _ in range(steps):
            step(program, x)
            if "--leak" in sys.argv:
                LIBC.malloc(1)
        return memory_in_use()

    before, after = run(WARM_UP_STEPS), run(STEPS)
    return {name: (after[name] - before[name]) / STEPS for name in before}


if __name__ == "__main__":
    backend.set_up()
    torch.manual_seed(0)
    print(json.dumps(growth_per_step(make_program(sys.argv[1]), make_input(1, 2))))
