// Running a Binding with autograd.
#pragma once

#include "fuse/binding.h"

namespace fastops::fused {

extern const Op kFuseOp;

// Runs on inputs that passed Binding::check(), and records a node for each tracked result. Their
// backward is another Binding that runs this way, and so can be differentiated again.
void run_and_record(Step step, const SharedBinding& binding, Tensors& tensors);

}  // namespace fastops::fused
