"""Decodes, parses and fingerprints Python files and notebooks. It runs none of them."""
