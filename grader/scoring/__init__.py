"""Computes points from verdicts, the TAs' decisions and the rubric."""
