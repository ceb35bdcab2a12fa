"""The use cases of a TA or a lab author. Each action manages its own lock and transaction, and prints nothing."""
