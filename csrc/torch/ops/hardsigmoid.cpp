// hardsigmoid.
#include "autograd/saved_bits.h"
#include "python/method.h"
#include "runtime/launch.h"

namespace fastops {
namespace {

const SavedBitsOp kHardsigmoid("hardsigmoid",
                               {.slope = kernels::kOneSixth, .leads_to_input = true});

Outcome hardsigmoid(const at::Tensor& x, bool inplace) {
  if (!is_float(dtype_of(x))) return kUnsupportedDType;
  const at::Tensor out = inplace ? x : allocate_elementwise(x);
  return run_saving_bits(kHardsigmoid, x, out, !inplace, [&](const at::Tensor& bits) {
    return launch(kHardsigmoid, kernels::hardsigmoid, out, bits, x);
  });
}

auto read_hardsigmoid(const Op&, Arguments& args, handle input, handle inplace) {
  return
      [&x = args.tensor(input), in_place = args.flag(inplace)] { return hardsigmoid(x, in_place); };
}

const Method<kHardsigmoid, read_hardsigmoid> kHardsigmoidMethod;

}  // namespace
}  // namespace fastops
