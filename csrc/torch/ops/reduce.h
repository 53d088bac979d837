// What other ops use of mean and sum.
#pragma once

#include "runtime/op.h"

namespace fastops {

struct SumOrMeanOp : Op {
  enum Result { kSum, kMean };

  SumOrMeanOp(const char* name, Result result) : Op(name), result(result) {}

  const Result result;
};

extern const SumOrMeanOp kSumOp;

// No `dims` means all. Writes to `given`, or to a new tensor if that is undefined.
Outcome reduce_dims(const SumOrMeanOp& op, const at::Tensor& x, c10::IntArrayRef dims, bool keepdim,
                    std::optional<at::ScalarType> dtype, const at::Tensor& given);

}  // namespace fastops
