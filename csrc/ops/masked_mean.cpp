#include <ATen/ops/div.h>
#include <ATen/ops/where.h>

#include "kernels/kernels.h"
#include "ops/eligibility.h"
#include "ops/ops.h"
#include "ops/saved_reduction.h"

namespace fastops {
namespace {

// The kernels read a byte per flag. Repeats stay repeats.
at::Tensor as_bool(const at::Tensor& mask) {
  if (mask.scalar_type() == at::kBool) return mask;
  at::DimVector sizes(mask.sizes());
  for (int64_t d = 0; d < mask.dim(); ++d) {
    if (mask.strides()[d] == 0 && sizes[d] > 1) sizes[d] = 1;
  }
  return (sizes == mask.sizes() ? mask : mask.as_strided(sizes, mask.strides())).to(at::kBool);
}

struct MaskedMeanBackward : Differentiable<MaskedMeanBackward> {
  static constexpr int kInputs = 1;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& grad) {
    const SavedReduction input(ctx);
    const variable_list saved = ctx->get_saved_variables();
    const at::Tensor mask = as_bool(saved[0]);
    // Beside a 16-bit gradient, an integer would be rounded to 16 bits.
    const at::Tensor counts = grad.element_size() == 2 ? saved[1].to(at::kFloat) : saved[1];
    const auto in_kernel = [&]() -> Outcome {
      if (const Reason reason = check_backward(grad)) return reason;
      if (const Reason reason = check_tensor(mask)) return reason;
      at::Tensor quotients = allocate_contiguous(grad.sizes(), input.dtype, grad.device());
      const at::Tensor share = input.with_dims_kept(at::div_out(quotients, grad, counts));
      return map_into(step, input.allocate_gradient(grad.device()), {&share, &mask},
                      [&](const map::Call& call) {
                        return kernels::zero_unless(*dtype_of(input.dtype), call);
                      });
    };
    return {or_in_torch(step, in_kernel(), [&] {
      const at::Tensor share = input.with_dims_kept(grad.div(counts).to(input.dtype));
      return at::where(mask.expand(input.sizes), share, 0);
    })};
  }
};

}  // namespace

Outcome masked_mean(const at::Tensor& x, const at::Tensor& mask, c10::IntArrayRef dim_list,
                    bool keepdim) {
  if (!float_dtype_of(x) || !dtype_of(mask.scalar_type())) return kUnsupportedDType;
  if (mask.device() != x.device()) return kDifferentDevices;
  if (!at::is_expandable_to(mask.sizes(), x.sizes())) return kNoBroadcast;
  const auto dims = DimSet::parse(dim_list, x.dim());
  if (!dims) return kBadDims;
  const at::DimVector sizes = dims->reduced_sizes(x.sizes(), keepdim);
  const at::Tensor flags = as_bool(mask);
  const at::Tensor out = allocate_contiguous(sizes, x.scalar_type(), x.device());
  // Integers, so that a saved-tensor hook which compresses floats leaves them exact.
  const at::Tensor counts =
      needs_grad(x) ? allocate_contiguous(sizes, at::kLong, x.device()) : at::Tensor();
  ReduceCall call(out, x, *dims, flags, counts);
  if (call.declined()) return call.declined();

  const auto forward = [&](AutogradContext* ctx) {
    call.run(Op::kMaskedMean, kernels::masked_mean);
    if (ctx) {
      save_inputs(ctx, {flags, counts});
      SavedReduction::save(ctx, x, *dims);
    }
    return out;
  };
  return MaskedMeanBackward::run(Op::kMaskedMean, recording(needs_grad(x)), forward, x);
}

}  // namespace fastops
