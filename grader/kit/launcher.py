"""Checks your work, and packs it. Usage: python check.py ROLL, or python check.py ARCHIVE"""

import gc
import hashlib
import os
import shutil
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path


def list_grader_modules() -> list[str]:
    """Return the names of the imported modules of the `grader` package."""
    return [name for name in sys.modules if name.partition(".")[0] == "grader"]


def extract_kit(kit_path: Path, temp_directory: Path) -> Path:
    """Extract `kit_path`, unless it is cached already, and return its directory.

    It goes in the user's cache, so that Python compiles it only once, or in `temp_directory` if that fails.
    """
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "grader")
    cached_kit = cache_directory.absolute() / f"kit-{hashlib.sha256(kit_path.read_bytes()).hexdigest()[:16]}"
    with suppress(OSError):
        if not cached_kit.exists():
            cache_directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache_directory) as staging:  # the rename makes it atomic
                shutil.unpack_archive(kit_path, f"{staging}/kit", "zip")
                os.rename(f"{staging}/kit", cached_kit)
        return cached_kit
    shutil.unpack_archive(kit_path, temp_directory / "kit", "zip")
    return temp_directory / "kit"


def launch_kit() -> int:
    """Run the self-check and return its exit status. Restore the interpreter's state, since it may be a notebook's."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("This needs Python 3.11 or later.")
    handout_directory = Path(__file__).resolve().parent
    kit_path = Path(__file__).resolve().with_suffix(".kit")
    if not zipfile.is_zipfile(kit_path):
        sys.exit(f"{kit_path.name} is missing or damaged. Copy it from the handout into {handout_directory}.")
    original_path = list(sys.path)
    original_modules = {name: sys.modules.pop(name) for name in list_grader_modules()}
    original_environment = dict(os.environ)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        temp_directory = Path(name).resolve()
        kit_directory = extract_kit(kit_path, temp_directory)
        sys.path[:] = [
            str(kit_directory),
            *(entry for entry in original_path if Path(entry).resolve() != handout_directory),
        ]
        gc.disable()  # it would only slow the imports, as would the threads that NumPy starts
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        try:
            from grader.kit.main import main

            return main(handout_directory, kit_directory, temp_directory, sys.argv[1:])
        except ModuleNotFoundError as error:
            sys.exit(f"{error}. Run: python -m pip install -r requirements.txt")
        except KeyboardInterrupt:
            sys.exit("Stopped.")
        finally:
            gc.freeze()  # or the next collection would traverse every imported object
            gc.enable()
            del os.environ["OPENBLAS_NUM_THREADS"]
            os.environ.update(original_environment)
            sys.path[:] = original_path
            for module in list_grader_modules():
                del sys.modules[module]
            sys.modules.update(original_modules)


if __name__ == "__main__":
    sys.exit(launch_kit())
