"""Pure functions that compare observations and produce verdicts."""
