"""The graph of primitives that every stage works on, and the numbers and layouts in it."""
