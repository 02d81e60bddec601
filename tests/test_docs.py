"""The Python examples in the docs run as they are printed."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("page", "printed"), [("README.md", "Called when"), ("docs/classifiers.md", "['delivery']")]
)
def test_example(page, printed, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out.startswith(printed)
