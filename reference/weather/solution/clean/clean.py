"""Usage: python clean.py HIGHEST < readings. Keeps those from -89 to HIGHEST in kept.txt, and counts the rest."""

import sys
from pathlib import Path

readings = [float(line) for line in sys.stdin]
kept = [each for each in readings if -89 <= each <= float(sys.argv[1])]
Path("kept.txt").write_text("".join(f"{each}\n" for each in kept))
print("dropped", len(readings) - len(kept))
