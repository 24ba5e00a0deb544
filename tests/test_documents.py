"""The samples of the README and the docs run, and print what the page says.

A page's `python` blocks run in order, in one namespace. A `text` block that directly follows one is its output.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.compare import planned

pytestmark = planned

ROOT = Path(__file__).parent.parent
SAMPLE = re.compile(r"^```python\n([\s\S]*?)^```\n(?:\n```text\n([\s\S]*?)^```)?", re.MULTILINE)
PAGES = [
    page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) if SAMPLE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_samples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    if page.stem == "onnx":
        pytest.importorskip("onnx")
    if page.stem == "sharding" and "LAZY_TEST_CPU_DEVICES" not in os.environ:
        pytest.skip("tests/spmd runs it, on virtual devices")
    if page.stem == "torch_device" and "lazy._interop.torch.device" not in sys.modules:
        pytest.skip("tests/interop/torch runs it, in the process that has the device")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "sample"}
    for sample in SAMPLE.finditer(text):
        code, shown = sample.groups()
        # The blank lines make a traceback name the page's own line.
        exec(compile("\n" * text.count("\n", 0, sample.start(1)) + code, str(page), "exec"), names)
        printed = capsys.readouterr().out
        assert shown is None or printed == shown
