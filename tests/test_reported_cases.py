"""What has gone wrong in other lazy tensor libraries gives PyTorch's answer here."""

import inspect

import pytest

from tests import reported_cases
from tests.compare import compare

CASES = dict(inspect.getmembers(reported_cases, inspect.isfunction))


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_pytorch(name):
    compare(CASES[name])
