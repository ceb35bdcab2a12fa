"""An autograder for PyTorch labs."""

__version__ = "0.2.0"
