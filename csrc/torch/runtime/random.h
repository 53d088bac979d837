// Random numbers that are the ones PyTorch would have drawn.
#pragma once

#include "runtime/launch.h"

namespace fastops {

// Fills `bits` with the mask of dropout on `numel` elements, and moves the generator on as that
// would. `vec_size` is that of PyTorch's kernel.
void draw_dropout_mask(Step step, const at::Tensor& bits, int64_t numel, int vec_size,
                       double keep_probability);

}  // namespace fastops
