#include "ops/clamp_to_numbers.h"

#include "runtime/launch.h"

namespace fastops {

Outcome clamp_to_numbers(const ClampOp& op, const at::Tensor& x, const Bound& low,
                         const Bound& high, const at::Tensor& given) {
  const DType dtype = dtype_of(x);
  const bool is_new = !given.defined();
  if (is_float(dtype)) {
    const auto bounds = float_bounds(op.rule, dtype, low, high);
    if (!bounds) return kBadBound;
    const at::Tensor out = is_new ? op.allocate(x) : given;
    return run_saving_bits(op, x, out, is_new, [&](const at::Tensor& bits) {
      return launch(op, kernels::clamp_float, out, bits, x, *bounds);
    });
  }
  if (!is_integer(dtype)) return kUnsupportedDType;
  const auto bounds = integer_bounds(op.rule, dtype, low, high);
  if (!bounds) return "a bound does not fit the integer dtype";
  const at::Tensor out = is_new ? op.allocate(x) : given;
  return run_saving_bits(op, x, out, is_new, [&](const at::Tensor&) {
    return launch(op, kernels::clamp_integer, out, x, *bounds);
  });
}

}  // namespace fastops
