"""The two exception types of a failed command. An error in a submission is neither: it produces a verdict."""


class InputError(Exception):
    """An invalid invocation or input (exit status 2). The message tells the user how to correct it."""


class GraderError(Exception):
    """An internal failure of the grader (exit status 1). It never results in a zero score."""
