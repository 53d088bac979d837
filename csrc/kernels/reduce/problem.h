// One reduction: its operands, with their dimensions sorted by the input's strides and merged.
#pragma once

#include "kernels/core/call.h"
#include "kernels/core/layout.h"

namespace fastops::reduce {

// The layout's operands. Reduced dimensions have output stride 0.
constexpr int kOut = 0, kIn = 1, kMask = 2;

enum class Result { kSum, kMean, kOther };

struct Problem {
  // With a mask, each sum is divided by the number of its terms whose byte is not zero. The
  // divisors, at least 1, also go to `counts` if that is present, in the output's layout.
  Problem(const TensorView& out, const TensorView& x, uint64_t dims, Result result,
          const TensorView& mask = {}, const TensorView& counts = {});

  Reason declined = nullptr;
  Layout layout;  // Has no dimensions if the output is empty.
  const void* in;
  void* out;
  DType in_dtype;
  DType out_dtype;
  double scale = 1;  // Applied to each result before it is rounded to out_dtype.

  bool has_mask;
  const uint8_t* mask;
  int64_t* counts;

  bool has_work() const { return !declined && layout.rank() > 0; }
};

// A bit set.
inline unsigned reduced_dims(const Layout& layout) {
  unsigned dims = 0;
  for (int d = 0; d < layout.rank(); ++d) dims |= unsigned{layout[d].stride[kOut] == 0} << d;
  return dims;
}

}  // namespace fastops::reduce
