// Running a Binding with autograd.
#pragma once

#include "fuse/keeping.h"

namespace fastops::fused {

extern const Op kFuseOp;

// Runs on inputs that passed Binding::check(), and records one node for all the tracked outputs.
// Its backward is another Binding that runs this way, and so can be differentiated again.
void run_and_record(Step step, const std::shared_ptr<const Binding>& binding, Tensors& tensors,
                    const std::shared_ptr<Keeping>& keeping = nullptr);

}  // namespace fastops::fused
