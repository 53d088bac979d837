// A number or tensor as a table of the elementwise engine.
#pragma once

#include "kernels/map/problem.h"
#include "ops/eligibility.h"
#include "ops/ops.h"

namespace fastops {

struct TableOperand {
  at::Tensor tensor;  // Undefined for a constant.
  map::Table table;

  // Converts a tensor that arithmetic in `math` cannot read. Nothing if it is not real.
  static std::optional<TableOperand> make(const Coefficient& value, double if_absent,
                                          at::ScalarType math) {
    const at::Tensor& tensor = value.tensor;
    if (!tensor.defined())
      return {{{}, {*dtype_of(math), value.number ? value.number->toDouble() : if_absent}}};
    const auto dtype = dtype_of(tensor.scalar_type());
    if (!dtype) return std::nullopt;
    const bool is_readable =
        is_float(*dtype) && (dtype == DType::kFloat64) == (math == at::kDouble);
    if (is_readable) return {{tensor, {*dtype, if_absent}}};
    return {{tensor.to(math), {*dtype_of(math), if_absent}}};
  }
};

}  // namespace fastops
