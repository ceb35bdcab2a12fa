"""`check.py ROLL` and `check.py ARCHIVE`."""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from grader.errors import InputError
from grader.kit.local_runner import LocalRunner

USAGE = """Usage: python check.py ROLL      checks the work in this folder, and packs it
       python check.py ARCHIVE   checks an archive that you packed"""


def main(handout_directory: Path, kit_directory: Path, temp_directory: Path, arguments: Sequence[str]) -> int:
    """Run the self-check with `arguments`. Return 0 if all checks passed, 1 if not, and 2 if they could not run."""
    if len(arguments) != 1 or arguments[0].startswith("-"):
        print(USAGE)
        return 0 if set(arguments) & {"-h", "--help"} else 2
    try:
        with closing(LocalRunner(kit_directory, handout_directory, temp_directory)) as runner:
            from grader.kit.self_check import run_self_check  # concurrently with the child's imports

            return 0 if run_self_check(handout_directory, kit_directory, arguments[0], runner) else 1
    except (InputError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
