"""Benchmarks of fastops beside eager PyTorch, torch.compile and the memory limit."""
