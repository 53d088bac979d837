// fastops.enable(): PyTorch's own copy_, clamp, mean and sum, sent through our kernels.
#pragma once

namespace fastops {

// The first call that turns routing on registers kernels with the dispatcher. They then stay, since
// removing one races with other threads' calls, and pass everything on while routing is off.
void set_routing(bool is_on);

}  // namespace fastops
