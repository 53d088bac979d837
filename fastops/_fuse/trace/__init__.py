"""Runs a function once on stand-ins, and returns what it computes as a graph."""
