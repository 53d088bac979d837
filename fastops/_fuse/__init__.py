"""`fuse`: from a Python function to launches of the evaluator. docs/design.md has the stages."""
