"""Runs a slow installer and reports its progress."""

import re
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import IO

ERROR_LINE_COUNT = 6


def run_installer(
    command: Sequence[str],
    progress_pattern: re.Pattern[str],
    report_progress: Callable[[str], None],
    stdin: IO[bytes] | None = None,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
) -> str | None:
    """Run `command`, passing output lines that match `progress_pattern` to `report_progress`.

    Return None on exit status 0, otherwise the last ERROR_LINE_COUNT lines of output.
    """
    output_tail: deque[str] = deque(maxlen=ERROR_LINE_COUNT)
    with subprocess.Popen(
        command,
        stdin=stdin,
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdout
        for line in filter(None, map(str.strip, process.stdout)):
            if progress_pattern.match(line):
                report_progress(f"  {line[:200]}")
            if not line.startswith("Requirement already"):
                output_tail.append(line)
    return "\n".join(output_tail) if process.returncode else None
