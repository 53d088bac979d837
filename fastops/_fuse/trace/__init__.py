"""Runs a function once on proxies, and returns what it computes as a graph."""
