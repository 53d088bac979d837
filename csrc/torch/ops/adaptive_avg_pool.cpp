// Adaptive average pooling to size 1: a mean, whose result keeps a channels_last input's format.
#include "ops/reduce.h"
#include "python/method.h"

namespace fastops {
namespace {

const SumOrMeanOp kAdaptiveAvgPool("adaptive_avg_pool", SumOrMeanOp::kMean);

bool suggests_channels_last(const at::Tensor& x, int spatial_dims) {
  if (x.dim() != spatial_dims + 2) return false;
  if (spatial_dims > 1) return x.suggest_memory_format() != at::MemoryFormat::Contiguous;
  // PyTorch pools a sequence as an image of one row.
  return c10::is_channels_last_strides_2d(
      c10::IntArrayRef({x.size(0), x.size(1), 1, x.size(2)}),
      c10::IntArrayRef({x.stride(0), x.stride(1), x.size(2) * x.stride(2), x.stride(2)}));
}

Outcome global_avg_pool(const at::Tensor& x, int spatial_dims) {
  if (x.dim() != spatial_dims + 1 && x.dim() != spatial_dims + 2) {
    return "the input has the wrong rank";
  }
  if (x.numel() == 0) return "the input is empty";
  constexpr int64_t kLastDims[] = {-1, -2, -3};
  Outcome outcome = reduce_dims(kAdaptiveAvgPool, x, c10::IntArrayRef(kLastDims, spatial_dims),
                                /*keepdim=*/true, std::nullopt, at::Tensor());
  if (!outcome.declined && suggests_channels_last(x, spatial_dims)) {
    // Only strides of size-1 dimensions change, and later ops read the format from them.
    at::DimVector strides(x.dim(), x.size(1));
    strides[1] = 1;
    outcome.result.unsafeGetTensorImpl()->set_sizes_and_strides(
        at::DimVector(outcome.result.sizes()), strides);
  }
  return outcome;
}

auto read_pool(const Op&, Arguments& args, handle input, handle spatial_dims, handle is_global) {
  if (!args.flag(is_global)) args.decline("the output size is not 1");
  return [&x = args.tensor(input), dims = args.integer(spatial_dims)] {
    return global_avg_pool(x, dims);
  };
}

const Method<kAdaptiveAvgPool, read_pool> kPoolMethod;

}  // namespace
}  // namespace fastops
