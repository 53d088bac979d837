"""`specialize()`: compiling the evaluator for single programs, at run time and on request."""
