"""Drop-ins that run on `fuse`'s formulas, and the loss that makes no logits."""
