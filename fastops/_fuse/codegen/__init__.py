"""Turns one kernel's work into steps of the evaluator."""
