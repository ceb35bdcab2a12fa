"""Implementation of the lab authoring commands: `new`, `verify` and `handout`."""
