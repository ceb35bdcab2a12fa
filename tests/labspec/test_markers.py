"""What the markers remove from a module or a notebook, and what they keep."""

import json

import pytest

from grader.labspec import templating
from grader.labspec.starter import blank_file, build_starter

RULE = "#" * 40


def blank_function_body(*lines):
    text = "def f(x):\n" + "".join(f"    {line}\n" for line in lines)
    result = blank_file("a.py", text.encode())
    assert not result.errors
    compile(result.content, "a.py", "exec")
    return [line.strip() for line in result.content.decode().splitlines()[1:]]


def build_notebook(*cells, metadata=None):
    """Each cell is a type, a source and, optionally, a dictionary of other fields."""
    cells = [
        {"cell_type": cell_type, "source": text, "metadata": {}}
        | ({"outputs": [], "execution_count": None} if cell_type == "code" else {})
        | dict(*fields)
        for cell_type, text, *fields in cells
    ]
    return json.dumps({"cells": cells, "metadata": metadata or {}, "nbformat": 4, "nbformat_minor": 4}).encode()


def blank_cells(*cells):
    result = blank_file("a.ipynb", build_notebook(*cells))
    assert not result.errors
    return ["".join(cell["source"]) for cell in json.loads(result.content)["cells"]]


@pytest.mark.parametrize(
    "opening",
    [
        ["# TODO: double x. You may not", "# use `*`.", "#", "# Hint: add."],
        ["# TODO: double x", "# --------", "# Use addition."],
        ["# TODO: double x, and at the end of your code", "# return it."],
        [RULE, "# TODO: double x. #", "#                 #", "# Use no loops.#", RULE],
        [RULE, "# TODO: double x. #", RULE, '# Replace "pass" statement with your code'],
        [RULE, "# TODO: double x. #", RULE, "# *****START OF YOUR CODE*****"],
        [RULE, "# PUT YOUR CODE HERE #", "# Use no loops.      #", RULE],
        ["# TODO: double x,", "# exactly.", "", "### BEGIN SOLUTION"],
    ],
)
def test_instruction_comments_are_preserved(opening):
    closing = [RULE, "#  END OF YOUR CODE  #", RULE]
    assert blank_function_body(*opening, "y = x + x", "# a secret", "return y", *closing) == [
        *opening,
        "pass",
        *closing,
    ]


@pytest.mark.parametrize(
    "opening",
    [
        ["### BEGIN SOLUTION ###"],
        ["# YOUR CODE HERE"],
        ["# TODO: double x.", ""],
        ["# TODO: double x.", "# START CODE HERE #"],
        [RULE, "# TODO: double x. #", RULE],
        [RULE, "# PUT YOUR CODE HERE #", RULE],
    ],
)
def test_comment_above_first_solution_statement_is_removed(opening):
    assert "secret" not in "".join(blank_function_body(*opening, "# a secret #", "return x + x", "# END SOLUTION"))


@pytest.mark.parametrize("comment", ["# TODO: a secret", "# at the end of your code, a secret", "# END", "# end for"])
def test_marker_word_among_solution_code_does_not_close_part(comment):
    assert blank_function_body("# TODO", "y = x", comment, "return y", "# END TODO") == ["# TODO", "pass", "# END TODO"]


def test_mention_of_marker_opens_no_part():
    text = "# Complete each TODO below.\nimport os\n# TODO\n{}\n# END TODO\n"
    assert templating.blank_source(text.format("x = 1")) == text.format("pass")


def test_end_phrase_in_sentence_closes_unclosed_part():
    text = "def f():\n    # TODO\n    {}\n    # This is the end of your code.\n    return x\n" * 2
    assert templating.blank_source(text.format("x = 1", "x = 2")) == text.format("pass", "pass")


def test_part_inside_brackets_leaves_valid_code():
    assert blank_function_body("return [", "# TODO", "x,", "# END TODO", "]") == [
        "return [",
        "# TODO",
        "# END TODO",
        "]",
    ]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["y = x + 7  # SOLUTION"], ["y = ..."]),
        (["y, z = max(", "    x, 7", "), 8 #SOLUTION"], ["(y, z) = ..."]),
        (["y = x + 7  # SOLUTION NO PROMPT", "return y  # SOLUTION"], ["pass", "return ..."]),
        (["if x > 7:  # SOLUTION", "    return x"], ["if ...:", "return x"]),
        (["print(7)  # IGNORE", "seed(7)  # SEED", "x = 1  # type: ignore"], ["pass", "pass", "x = 1  # type: ignore"]),
        (["### BEGIN HIDDEN TESTS", "assert x == 7", "### END HIDDEN TESTS"], ["pass"]),
        (["### HIDDEN AUTOTEST f(7)", "size = 8  # hidden"], ["size = 8  # hidden"]),
        (['""" # BEGIN PROMPT', "y = ...", '"""; # END PROMPT'], ["y = ..."]),
        (
            ['"""Doubles.', "BEGIN SOLUTION", "7", 'END SOLUTION"""'],
            ['"""Doubles.', "BEGIN SOLUTION", "pass", 'END SOLUTION"""'],
        ),
    ],
)
def test_nbgrader_and_otter_markers(lines, expected):
    assert blank_function_body(*lines) == expected


@pytest.mark.parametrize(
    ("text", "line_number"),
    [
        ("x = 1\n# TODO\nsecret = 1\n# END\n", 2),
        ("# TODO\nx = 1\n# END TODO\n# TODO\nsecret = 1\n", 4),
        ("# TODO\nsecret = 1\n# END\ngiven = 2\n# TODO\nx = 1\n# END TODO\n", 1),
        ("def f():\n    # TODO\n    secret()\ndef g():\n    # TODO\n    x()\n    # END TODO\n", 2),
        ("# BEGIN HIDDEN TESTS\nsecret()\n", 1),
    ],
)
def test_unclosed_part_is_reported_and_still_blanked(text, line_number):
    result = blank_file("a.py", text.encode())
    [error] = result.errors
    assert error.startswith(f"line {line_number}:") and "never closed" in error
    assert b"secret" not in result.content


@pytest.mark.parametrize(
    "text", ["# Fill in:\nx = 1\n# END OF YOUR CODE\n", "\n\nx = 1  # YOUR CODE HERE\n", "\ny = 2\n# SOLUTION\nx = 1\n"]
)
def test_marker_of_unknown_extent_is_reported(text):
    [error] = blank_file("a.py", text.encode()).errors
    assert error.startswith("line 3:")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Why?\n### BEGIN SOLUTION\nsecret\n### END SOLUTION\nNext.", "Why?\n{}\nNext."),
        ("Why? <!-- BEGIN SOLUTION -->secret<!-- END SOLUTION -->", "Why? {}"),
        ("Why?\n=== BEGIN MARK SCHEME ===\nsecret\n=== END MARK SCHEME ===", "Why?\n"),
        ("Why?<!-- secret -->", "Why?"),
        ("**SOLUTION:** secret\n\n# secret", "**SOLUTION:** {}"),
        ("Why?\n\n## Answer\nsecret\n\n**Question 2.** How?", "Why?\n\n## Answer\n\n{}\n\n**Question 2.** How?"),
        ("```python\n# TODO\nsecret\n# END TODO\n```", "```python\n# TODO\npass\n# END TODO\n```"),
        ("## TODO\nAnswer the question between `BEGIN SOLUTION` and `END SOLUTION`.", None),
    ],
)
@pytest.mark.parametrize("cell_type", ["markdown", "raw"])
def test_text_cell(cell_type, text, expected):
    assert blank_cells((cell_type, text)) == [(expected or text).format("*Write your answer here.*")]


def test_otter_blocks_span_cells():
    cells = blank_cells(
        ("raw", "# BEGIN QUESTION\nname: q1"),
        ("markdown", "Why?"),
        ("raw", "# BEGIN SOLUTION"),
        ("markdown", "secret"),
        ("code", "given = 1\nx = 7 # SOLUTION"),
        ("code", "secret = 2"),
        ("raw", "# END SOLUTION"),
        ("markdown", "```otter\n# BEGIN TESTS\n```"),
        ("code", "assert x == 7"),
        ("markdown", "```otter\n# END TESTS\n```"),
        ("code", "print(x)"),
    )
    answers = ["*Write your answer here.*", "given = 1\nx = ...", "# Write your code here."]
    assert cells == ["", "Why?", "", *answers, "", "", "", "", "print(x)"]


@pytest.mark.parametrize("text", ["BEGIN SOLUTION\nsecret", "secret\nEND SOLUTION"])
def test_unbalanced_marker_in_text_cell_is_reported(text):
    [error] = blank_file("a.ipynb", build_notebook(("code", "x = 1"), ("markdown", text))).errors
    assert error.startswith("cell 2:")


def test_only_referenced_attachments_are_kept():
    attachments = {name: {"image/png": "AAAA"} for name in ("my task.png", "answer.png")}
    text = "![](attachment:my%20task.png)\n\n**Answer:** ![](attachment:answer.png)"
    result = blank_file("a.ipynb", build_notebook(("markdown", text, {"attachments": attachments})))
    assert list(json.loads(result.content)["cells"][0]["attachments"]) == ["my task.png"]


def test_starter_omits_notebook_with_only_hidden_test_markers():
    solution = {"a.ipynb": build_notebook(("code", "x = 7"), ("code", "# HIDDEN\nx == 7"))}
    assert build_starter(solution, {}) == {}
