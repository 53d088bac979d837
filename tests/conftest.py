import pytest
import torch

import fastops
from fastops import _extension
from tests.helpers import ON_GPU


def pytest_configure():
    if not ON_GPU:
        from tests import emulator

        _extension.native = emulator.load()
        torch.set_num_threads(1)
    elif isinstance(_extension.native, _extension.Unavailable):
        raise pytest.UsageError(f"There is a GPU but no extension: {_extension.native.advice}")


def pytest_report_header():
    where = torch.cuda.get_device_name() if ON_GPU else "the CPU emulator"
    return f"fastops: torch {torch.__version__}, kernels on {where}"


def pytest_runtest_setup(item):
    if not ON_GPU and item.get_closest_marker("gpu"):
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _seeded_and_strict(request):
    """A fallback equals PyTorch trivially, so it fails any test that does not ask for one."""
    torch.manual_seed(0)
    if request.node.get_closest_marker("falls_back"):
        yield
    else:
        with fastops.strict():
            yield
