"""The web UI for TAs: a thin layer over the same actions as the command line."""
