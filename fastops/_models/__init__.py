"""The switches for a model whose source stays as it is."""
