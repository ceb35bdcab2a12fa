"""The results of `grader verify` as JUnit XML."""

from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from grader.reports.terminal import escape_control_characters


def build_junit_xml(suite_name: str, failures_by_test: Mapping[str, Sequence[str]]) -> bytes:
    """Return a JUnit document with one test case for each key of `failures_by_test`. An empty list is a pass."""
    failure_count = sum(map(bool, failures_by_test.values()))
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", name=suite_name, tests=str(len(failures_by_test)), failures=str(failure_count)
    )
    for name, messages in failures_by_test.items():
        case = ElementTree.SubElement(suite, "testcase", classname=suite_name, name=escape_control_characters(name))
        if messages:
            ElementTree.SubElement(
                case, "failure", message=escape_control_characters(messages[0])[:200]
            ).text = escape_control_characters("\n".join(messages))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
