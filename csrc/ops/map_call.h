// One call of the elementwise engine, from tensors to a checked launch.
#pragma once

#include <c10/util/FunctionRef.h>

#include <initializer_list>

#include "kernels/map/plan.h"
#include "ops/op.h"

namespace fastops {

// The stride of a tensor that is broadcast, along the dimension `from_end`; the last is 1.
inline int64_t broadcast_stride(const at::Tensor& tensor, int64_t from_end) {
  const int64_t d = tensor.dim() - from_end;
  return d >= 0 && tensor.sizes()[d] != 1 ? tensor.strides()[d] : 0;
}

class MapCall {
 public:
  using Kernel = c10::function_ref<Status(const map::Call&)>;

  using Tensors = std::initializer_list<const at::Tensor*>;

  // The inputs and tables broadcast to `out`. A table is undefined if it is a constant.
  MapCall(const at::Tensor& out, Tensors inputs, Tensors tables = {});

  // Set if the shapes do not broadcast, the tensors overlap, or they have too many dimensions.
  Reason declined() const { return declined_; }

  // Of a copy: whether it is one dense run, or its source is its destination.
  bool is_memcpy() const;

  void widen_elements();

  // A second output, with the sizes and strides of the first, that overlaps nothing.
  void add_twin(const at::Tensor& twin);

  // Allocates a mask for the kernel to fill.
  at::Tensor write_mask();
  void read_mask(const at::Tensor& mask);

  // Uses the call up. A call that is only part of a step passes none, and is not reported.
  void run(std::optional<Step> step, Kernel kernel);

 private:
  Reason build(const at::Tensor& out, Tensors inputs, Tensors tables);
  Reason check_overlap() const;

  map::Problem problem_;
  c10::Device device_;
  int64_t numel_;
  Reason declined_;
};

// The whole of a call that writes a new tensor and needs nothing else.
inline Outcome map_into(Step step, const at::Tensor& out, MapCall::Tensors inputs,
                        MapCall::Kernel kernel) {
  MapCall call(out, inputs);
  if (call.declined()) return call.declined();
  call.run(step, kernel);
  return out;
}

}  // namespace fastops
