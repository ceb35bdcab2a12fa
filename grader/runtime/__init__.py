"""Loads and runs a submission: its modules, scripts, notebooks and saved objects."""
