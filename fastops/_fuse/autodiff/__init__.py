"""Makes backward's graph, and chooses what forward saves for it."""
