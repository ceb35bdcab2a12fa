"""Automatic repair: search for a small edit that makes a failed check pass, and validate it."""
