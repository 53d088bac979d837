import pytest
import torch

import fastops
from benchmarks.overrides import kernels

pytest.register_assert_rewrite("tests.helpers", "tests.fused", "tests.fuse.checks")

from tests import backend  # noqa: E402
from tests.helpers import ON_GPU, OVERRIDES  # noqa: E402
from tests.programs import PROGRAMS, make_program  # noqa: E402


def pytest_configure():
    backend.set_up()


def pytest_report_header():
    where = torch.cuda.get_device_name() if ON_GPU else "the CPU emulator"
    return f"fastops: torch {torch.__version__}, kernels on {where}"


def pytest_runtest_setup(item):
    if not ON_GPU and item.get_closest_marker("gpu"):
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTOPS_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def _seeded_and_strict(request):
    """A fallback equals PyTorch trivially, so it fails any test that does not ask for one."""
    torch.manual_seed(0)
    if request.node.get_closest_marker("falls_back"):
        yield
    else:
        with fastops.strict():
            yield
    fastops.disable()


@pytest.fixture(autouse=True)
def _overrides(request):
    """The tests in these folders are small, but are meant for every kernel."""
    folders = ("ops", "kernels", "fuse", "specialize")
    usual = "vectorized" if request.path.parent.name in folders else "as_planned"
    with kernels(**OVERRIDES[getattr(request, "param", usual)]):
        yield


@pytest.fixture(params=PROGRAMS)
def program(request, _seeded_and_strict):
    return make_program(request.param)
