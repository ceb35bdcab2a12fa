"""The messages that cross the sandbox boundary, and the encoding of observations."""
