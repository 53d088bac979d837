// One call of the reduction engine, from tensors to checked launches.
#pragma once

#include <c10/util/FunctionRef.h>

#include "kernels/reduce/plan.h"
#include "ops/map_call.h"

namespace fastops {

// The dimensions of a tensor that are reduced.
class DimSet {
 public:
  explicit DimSet(uint64_t bits) : bits_(bits) {}

  // No `dims` means all. Nothing if one is out of range or repeated.
  static std::optional<DimSet> parse(c10::IntArrayRef dims, int64_t rank);

  uint64_t bits() const { return bits_; }
  bool has(int64_t dim) const { return bits_ >> dim & 1; }

  at::DimVector reduced_sizes(c10::IntArrayRef sizes, bool keepdim) const;
  int64_t terms(c10::IntArrayRef sizes) const;

 private:
  uint64_t bits_;
};

constexpr Reason kBadDims = "dim is out of range or repeated";

class ReduceCall {
 public:
  using Kernel = c10::function_ref<Status(const reduce::Call&)>;
  enum Kind { kSum, kMean };

  // `x` has a float dtype. `out` is dense, in that dtype or its accumulation type.
  ReduceCall(const at::Tensor& out, const at::Tensor& x, DimSet dims, Kind kind);

  // A mean of the terms that a bool `mask`, which broadcasts to `x`, picks. `counts` may be
  // undefined; see reduce::Problem.
  ReduceCall(const at::Tensor& out, const at::Tensor& x, DimSet dims, const at::Tensor& mask,
             const at::Tensor& counts);

  Reason declined() const { return declined_; }

  void run(Step step, Kernel kernel);

 private:
  Reason describe(const at::Tensor& out, const at::Tensor& x, DimSet dims, double scale,
                  const at::Tensor& mask = {});
  Reason reduce_in_input_order(const at::Tensor& out, const at::Tensor& x, DimSet dims,
                               double scale);

  reduce::Problem problem_;
  c10::Device device_;
  bool is_empty_;
  at::Tensor in_input_order_;
  std::optional<MapCall> copy_to_output_;
  Reason declined_ = nullptr;
};

}  // namespace fastops
