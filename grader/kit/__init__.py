"""The students' self-check. It runs on their machines, so it needs no fork, signal or sandbox.

A handout has `launcher.py` as `check.py`, and beside it a zip of this package, of the grader's modules that it imports,
and of the lab's public part.
"""

SETUP_FILENAME = "setup.msgpack"
MANIFEST_FILENAME = "contents.msgpack"
CPU_LIMIT_EXIT_STATUS = 87  # the exit status of a child process that exceeded its CPU time limit
