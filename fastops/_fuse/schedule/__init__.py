"""Divides a graph among kernels, and turns its views into strides."""
