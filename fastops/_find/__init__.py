"""Finds the chains in a model's own code, and rewrites that code to fuse them."""
