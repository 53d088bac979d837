// Cutting a call that is too large for 32-bit offsets into pieces.
#pragma once

#include <optional>

#include "kernels/map/problem.h"

namespace fastops::map {

// If an operand spans more than kMaxExtent elements, leaves one part in `problem` and returns the
// rest, which must run after it.
std::optional<Problem> split_off(Problem& problem);

// Whether those parts would be too thin to transpose: the elements of one run of the output lie too
// far apart in the first input, or the other way round.
bool has_far_runs(const Problem& problem);

// Like split_off, but for kernels with 64-bit offsets, which only count their elements in 32 bits.
std::optional<Problem> split_off_by_count(Problem& problem);

}  // namespace fastops::map
