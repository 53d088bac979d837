// fastops.enable(): PyTorch's own copy_, clamp, mean and sum, sent through our kernels.
#pragma once

namespace fastops {

// Turning a kind of op on registers its kernels with the dispatcher. They then stay, since removing
// one races with other threads' calls, and pass everything on while that kind is off.
// Calls to this must not overlap.
void set_routing(bool copy, bool clamp, bool reduce);

}  // namespace fastops
