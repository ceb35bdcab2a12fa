"""Run one submission against a lab: connects the sandbox to the judges."""
