// Stands in for csrc/kernels/core/piece_size.h, so that tests reach the splitting of large calls.
#pragma once

#include <cstdint>

namespace fastops {

constexpr int64_t kMaxExtent = 1 << 17;

}  // namespace fastops
