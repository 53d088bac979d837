// Cutting a call that is too large for 32-bit offsets into pieces.
#pragma once

#include <optional>

#include "kernels/map/problem.h"

namespace fastops::map {

// If an operand spans more than kMaxExtent elements, leaves one part in `problem` and returns the
// rest, which must run after it.
std::optional<Problem> split_off(Problem& problem);

}  // namespace fastops::map
