// Reads Python arguments strictly. Anything unusual is left for PyTorch to accept or reject: a
// pybind11 `double`, say, would swallow one-element tensors and round large integers.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include "runtime/op.h"

namespace fastops {

// After the first argument that it cannot read, declined() is set and the values mean nothing.
class Arguments {
 public:
  Reason declined() const { return declined_; }
  void decline(Reason reason) {
    if (!declined_) declined_ = reason;
  }

  const at::Tensor& tensor(py::handle value);
  const at::Tensor& optional_tensor(py::handle value);
  int64_t integer(py::handle value);
  at::Scalar number(py::handle value);
  Bound optional_number(py::handle value);
  std::optional<double> optional_real(py::handle value);
  bool flag(py::handle value);
  at::DimVector dims(py::handle value);
  std::optional<at::ScalarType> optional_dtype(py::handle value);
  at::MemoryFormat memory_format(py::handle value);

  static bool is_tensor(py::handle value);

 private:
  Reason declined_ = nullptr;
};

}  // namespace fastops
