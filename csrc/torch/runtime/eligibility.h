// Whether a raw kernel may stand in for PyTorch. Each check returns a Reason if it may not.
#pragma once

#include "runtime/op.h"

namespace fastops {

// No mode, transform or tracer is active on this thread.
Reason check_thread();

// An ordinary tensor on a GPU that we have code for, whose memory holds its values.
Reason check_tensor(const at::Tensor& tensor);

}  // namespace fastops
