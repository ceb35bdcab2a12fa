"""The trusted side of the sandbox boundary: starts workers, sends them requests and validates their responses."""
