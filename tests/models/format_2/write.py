"""How this folder's file was made, with commit 40e09ef on PYTHONPATH. It never changes."""

from pathlib import Path

import torch

import fastops
from tests.programs import Block, Chains, rotate, small_network, turn

torch.manual_seed(0)
x = torch.randn(2, 3, 4, 8)
model = torch.nn.Sequential(Block(), Block(), small_network())
report = fastops.convert(model, fuse=True, exclude="1.first")
calls = [
    (model, (x,)),
    (Chains(), (x,)),
    (rotate, (x, torch.randn(4))),
    (fastops.fuse(turn, exact=True), (x, torch.randn(4))),
]
with torch.no_grad():
    stored = [(function, inputs, function(*inputs)) for function, inputs in calls]
torch.save((stored, report), Path(__file__).with_name("stored.pt"))
