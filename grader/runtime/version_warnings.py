"""Notices a warning which shows that a result may depend on a library's version."""

import warnings
from typing import Any

from grader.runtime.library_versions import find_version_warning


class VersionWarningMonitor:
    def __init__(self) -> None:
        self._cause = ""

    def install(self) -> None:
        """Wrap `warnings.showwarning` permanently, to record the latest version-related warning that is shown."""
        show_warning = warnings.showwarning

        def record_and_show(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
            if conflict := find_version_warning(category, str(message)):
                self._cause = f"{conflict}."
            show_warning(message, category, *args, **kwargs)

        vars(warnings)["showwarning"] = record_and_show

    def pop_cause(self) -> str:
        """Return and clear the hold sentence of the latest version-related warning, or return "" if there is none.

        After such a warning, the warning registries are reset, so that it can be shown and recorded again.
        """
        cause = self._cause
        if cause:
            self._cause = ""
            with warnings.catch_warnings():  # this resets the registries that show each warning only once
                pass
        return cause


version_warnings = VersionWarningMonitor()
