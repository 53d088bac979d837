// A node with any number of inputs and outputs, for test_autograd_base.py. No op has several
// outputs yet.
#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/utils/pybind.h>

#include "autograd/function.h"

namespace fastops {
namespace {

const Op kScaledSums("scaled_sums");

// The outputs are (the sum of the inputs, an integer tensor, twice that sum).
struct ScaledSumsBackward : Differentiable<ScaledSumsBackward> {
  static variable_list gradients(AutogradContext* ctx, Step, const variable_list& grads) {
    const at::Tensor zero = at::zeros({});
    const at::Tensor grad =
        (grads[0].defined() ? grads[0] : zero) + 2 * (grads[2].defined() ? grads[2] : zero);
    return variable_list(ctx->saved_data["count"].toInt(), grad);
  }
};

// Also returns whether gradients were on while the node saved. In place, the first input is the
// first output.
std::pair<variable_list, bool> scaled_sums(const variable_list& inputs, bool in_place) {
  at::Tensor sum = in_place ? inputs[0].variable_data() : inputs[0].detach().clone();
  for (size_t i = 1; i < inputs.size(); ++i) sum += inputs[i].detach();
  const variable_list outputs{in_place ? inputs[0] : sum, sum.to(at::kLong), 2 * sum};

  bool had_gradients_on = true;
  const auto save = [&](AutogradContext* ctx) {
    had_gradients_on = c10::GradMode::is_enabled();
    ctx->saved_data["count"] = static_cast<int64_t>(inputs.size());
  };
  if (in_place) {
    ScaledSumsBackward::record_in_place(kScaledSums, inputs, outputs, inputs[0], save);
  } else {
    ScaledSumsBackward::record(kScaledSums, inputs, outputs, save);
  }
  return {outputs, had_gradients_on};
}

}  // namespace

PYBIND11_MODULE(many_outputs, m) { m.def("scaled_sums", scaled_sums); }

}  // namespace fastops
