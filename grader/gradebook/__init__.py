"""The results directory and its SQLite database of submissions, observations, verdicts and decisions."""
