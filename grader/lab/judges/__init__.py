"""The toolkit for judges. It runs outside the sandbox, and uses NumPy but not torch."""
