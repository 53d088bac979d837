// hardtanh, and relu6, which is hardtanh from 0 to 6.
#include "ops/clamp_to_numbers.h"
#include "python/method.h"

namespace fastops {
namespace {

at::Tensor allocate_for_hardtanh(const at::Tensor& x) { return allocate_like(x, x.scalar_type()); }

const ClampOp kHardtanh("hardtanh", BoundRule::kAsActivation, allocate_for_hardtanh);
const ClampOp kRelu6("relu6", BoundRule::kAsActivation, allocate_for_hardtanh);

Outcome hardtanh(const ClampOp& op, const at::Tensor& x, const at::Scalar& low,
                 const at::Scalar& high, bool inplace) {
  const bool exact = !low.isFloatingPoint() && !high.isFloatingPoint();
  if (exact ? low.toLong() > high.toLong() : low.toDouble() > high.toDouble()) {
    return "min_val is greater than max_val";
  }
  return clamp_to_numbers(op, x, low, high, inplace ? x : at::Tensor());
}

auto read_hardtanh(const ClampOp& op, Arguments& args, handle input, handle min, handle max,
                   handle inplace) {
  return [&op, &x = args.tensor(input), low = args.number(min), high = args.number(max),
          in_place = args.flag(inplace)] { return hardtanh(op, x, low, high, in_place); };
}

auto read_relu6(const ClampOp& op, Arguments& args, handle input, handle inplace) {
  return [&op, &x = args.tensor(input), in_place = args.flag(inplace)] {
    return hardtanh(op, x, 0, 6, in_place);
  };
}

const Method<kHardtanh, read_hardtanh> kHardtanhMethod;
const Method<kRelu6, read_relu6> kRelu6Method;

}  // namespace
}  // namespace fastops
