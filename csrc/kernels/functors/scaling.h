// A sum of one term, such as a mean over a batch of one, is an elementwise op. That engine can
// transpose as it goes, where the reduction engine would need a temporary.
#pragma once

#include "kernels/reduce/problem.h"

namespace fastops::kernels {

// For a problem with no reduced dimension, one dtype and a positive scale.
Status scale_single_terms(const reduce::Problem& sums, const Context& context);

}  // namespace fastops::kernels
