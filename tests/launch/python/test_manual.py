"""The examples in the manual run as they stand."""

import re

import pytest
from kit import ROOT

MANUAL = (ROOT / "docs/python.md").read_text() + (ROOT / "docs/models.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


def test_the_examples_were_found():
    assert len(EXAMPLES) >= 5


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_an_example_runs(number, request):
    if "import torch" in EXAMPLES[number]:
        request.getfixturevalue("torch")
    exec(compile(EXAMPLES[number], f"example {number} of the manual", "exec"), {})
