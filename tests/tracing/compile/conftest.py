import pytest

import lazy
from lazy._tracing.compile import function
from tests.compare import DEVICE


@pytest.fixture(autouse=True)
def _on_device():
    with lazy.device(DEVICE):
        yield


@pytest.fixture
def recordings(monkeypatch):
    made = []
    record = function.Compiled._record
    monkeypatch.setattr(function.Compiled, "_record", lambda *args: made.append(None) or record(*args))
    return made
