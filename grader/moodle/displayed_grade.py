"""Parses the HTML in which Moodle displays a student's gradebook grade."""

import re

from msgspec import Struct

_NUMBER = r"([0-9]+(?:[.,][0-9]+)?)"
_POINTS = re.compile(rf"{_NUMBER}(?:&nbsp;|\s)*/(?:&nbsp;|\s)*[0-9]")
_LATE_PENALTY = re.compile(rf'class="penalty-indicator-icon" title="[^"]*?{_NUMBER}')


class DisplayedGrade(Struct, frozen=True):
    """A gradebook grade in points."""

    text: str  # such as `16,00`
    late_penalty: float  # the points that Moodle has deducted

    def matches(self, grade: float | None) -> bool:
        """Return True if this is the assignment's `grade` less Moodle's late penalty, up to display rounding."""
        if grade is None:
            return False
        number = self.text.replace(",", ".")
        tolerance = 0.51 / 10.0 ** len(number.partition(".")[2])
        if self.late_penalty:
            tolerance += 0.0051  # the penalty is displayed with two decimal places
        return abs(float(number) - max(grade - self.late_penalty, 0)) <= tolerance


def parse_displayed_grade(markup: str) -> DisplayedGrade | None:
    """Parse `markup` such as `16,00 / 20,00`. Return None if it is empty, a letter or a percentage."""
    points = _POINTS.search(markup)
    if points is None:
        return None
    penalty = _LATE_PENALTY.search(markup)
    return DisplayedGrade(points[1], float(penalty[1].replace(",", ".")) if penalty else 0)
