// relu.
#include "ops/clamp_to_numbers.h"
#include "python/method.h"

namespace fastops {
namespace {

const ClampOp kRelu("relu", BoundRule::kAsActivation, allocate_elementwise);

auto read_relu(const ClampOp& op, Arguments& args, handle input, handle inplace) {
  return [&op, &x = args.tensor(input), in_place = args.flag(inplace)] {
    return clamp_to_numbers(op, x, 0, std::nullopt, in_place ? x : at::Tensor());
  };
}

const Method<kRelu, read_relu> kReluMethod;

}  // namespace
}  // namespace fastops
