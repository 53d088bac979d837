// Whether the modes of the calling thread let a call from Python run our kernels.
#pragma once

#include <ATen/SavedTensorHooks.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "runtime/op.h"

namespace fastops {

// Call once, on import. Done at first use, a fork could catch another thread halfway through it.
void import_for_modes();

// Passes check_thread(), and has no __torch_function__ mode but torch.set_default_device's.
Reason check_modes();

// A non-reentrant checkpoint works through saved-tensor hooks. See fastops/_checkpoints.py.
inline bool may_be_in_checkpoint() {
  return c10::GradMode::is_enabled() && !at::SavedTensorDefaultHooks::get_tls_state().stack.empty();
}

// What check_modes() says, or in a checkpoint's recompute, what it said in the forward.
Reason check_modes_as_in_forward(const Op& op);

// Hides a recompute's allocations from dispatch modes and transforms that its forward did not have.
struct WithoutModes : c10::impl::ForceDispatchKeyGuard {
  WithoutModes()
      : ForceDispatchKeyGuard(c10::default_included_set,
                              c10::impl::tls_local_dispatch_key_set().excluded_) {}
};

}  // namespace fastops
