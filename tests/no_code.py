"""Checks a build that has no code for this device. Run as `python -m tests.no_code`."""

import warnings

import fastops
from tests import backend
from tests.helpers import assert_values, tensor

if __name__ == "__main__":
    backend.set_up()
    with warnings.catch_warnings(record=True) as caught, fastops.record() as calls:
        warnings.simplefilter("always")
        assert_values(fastops.relu6(tensor([9])), [6])
        assert_values(fastops.clamp_mean(tensor([9, 0]), 0, 6, 0), 3)
        with fastops.enabled():
            assert_values(tensor([1, 2]).sum(), 3)
    (warning,) = caught
    assert "TORCH_CUDA_ARCH_LIST" in str(warning.message)
    assert [call.fallback for call in calls] == ["the build has no code for this GPU"] * 2
    print(f"Fell back, with the warning: {warning.message}")
