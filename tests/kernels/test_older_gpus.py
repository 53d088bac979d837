"""The code that only GPUs before Hopper run."""

import pytest

from tests.helpers import ON_GPU, run_python


@pytest.mark.skipif(ON_GPU, reason=".ci/gpu checks this with PTX for an older GPU")
@pytest.mark.slow
def test_rows_and_masked_means():
    files = "tests/fuse/test_reduction_kernels.py", "tests/ops/test_fused_means.py"
    chosen = "every_width or masks_of"
    done = run_python("-m", "pytest", "-q", "-n0", *files, "-k", chosen, FASTOPS_EMULATE_AMPERE="1")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(ON_GPU, reason="the driver is pretended")
@pytest.mark.slow
def test_a_driver_before_530_leaves_64_bit_programs_to_pytorch():
    script = """if True:
        import torch, fastops
        from tests import backend
        backend.set_up()
        with fastops.record() as calls:
            for dtype in (torch.float32, torch.float64):
                assert fastops.fuse(lambda x: x * 2 + 1)(torch.ones(1, dtype=dtype)).item() == 3
        print(*calls, sep="\\n")
    """
    narrow, wide = run_python("-c", script, FASTOPS_EMULATE_OLD_DRIVER="1").stdout.splitlines()
    assert narrow.startswith("fuse: pointwise")
    assert "driver" in wide
