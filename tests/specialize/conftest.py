import pytest

import fastops
from fastops._specialize import switch


@pytest.fixture(autouse=True)
def _every_size(monkeypatch):
    monkeypatch.setattr(switch, "LEAST_ELEMENTS", 0)
    with fastops.specialize(False):
        yield
