"""How this folder's file was made, by the first release with `fuse=True`. It never changes."""

from pathlib import Path

import torch

import fastops
from tests.programs import Block

torch.manual_seed(0)
model, x = Block(), torch.randn(3, 8)
expected = model(x).detach()
fastops.convert(model, fuse=True, exclude="first")
torch.save((model, x, expected), Path(__file__).with_name("model.pt"))
