// The tests swap this file for one with a low limit, so that small calls are split.
#pragma once

#include <cstdint>

namespace fastops {

// Kernels compute offsets in 32 bits, which halves their index arithmetic. A call in which an
// operand spans more elements than this is split into pieces, which costs less than a 64-bit base
// for each tile, and needs no second instantiation.
constexpr int64_t kMaxExtent = int64_t{1} << 30;

}  // namespace fastops
