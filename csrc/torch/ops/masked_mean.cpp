// The mean of the elements that a mask picks.
#include <ATen/ops/div.h>
#include <ATen/ops/where.h>

#include "autograd/saved_reduction.h"
#include "python/method.h"
#include "runtime/launch.h"

namespace fastops {
namespace {

const Op kMaskedMean("masked_mean");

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
  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    const at::Tensor& grad = grads[0];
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
      return launch_into(step, kernels::zero_unless, input.allocate_gradient(grad.device()), share,
                         mask);
    };
    return {or_in_torch(step, in_kernel(), [&] {
      const at::Tensor share = input.with_dims_kept(grad.div(counts).to(input.dtype));
      return at::where(mask.expand(input.sizes), share, 0);
    })};
  }
};

Outcome masked_mean(const at::Tensor& x, const at::Tensor& mask, c10::IntArrayRef dim_list,
                    bool keepdim) {
  if (!is_float(dtype_of(x)) || dtype_of(mask) == DType::kOpaque) return kUnsupportedDType;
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
  if (const Reason reason =
          launch(kMaskedMean, kernels::masked_mean, out, counts, x, flags, dims->bits())) {
    return reason;
  }
  if (needs_grad(x)) {
    MaskedMeanBackward::record(kMaskedMean, x, out, [&](AutogradContext* ctx) {
      save_inputs(ctx, {flags, counts});
      SavedReduction::save(ctx, x, *dims);
    });
  }
  return out;
}

auto read_masked_mean(const Op&, Arguments& args, handle input, handle mask, handle dim,
                      handle keepdim) {
  return [&x = args.tensor(input), &flags = args.tensor(mask), dims = args.dims(dim),
          keep = args.flag(keepdim)] { return masked_mean(x, flags, dims, keep); };
}

const Method<kMaskedMean, read_masked_mean> kMaskedMeanMethod;

}  // namespace
}  // namespace fastops
