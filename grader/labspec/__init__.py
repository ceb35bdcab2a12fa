"""Parsing and validation of a lab directory: its configuration, solution, variants, data and judges."""
