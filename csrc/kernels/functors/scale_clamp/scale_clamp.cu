#include "kernels/functors/scale_clamp/parts.cuh"

namespace fastops::kernels {

Status scale_clamp(const Context& context, const TensorView& out, const TensorView& bits,
                   const TensorView& x, const TensorView& scale, const TensorView& bias,
                   const ScaleClamp& options) {
  const ScaleClampCall call{
      out.dtype, x.dtype, {scale.dtype, options.scale}, {bias.dtype, options.bias}, options};
  map::Problem problem(out, {&x}, {&scale, &bias});
  problem.write_bits(bits);
  return dispatch_dtype_width(
      out.dtype, [&](auto t) { return scale_clamp_to<decltype(t)>(call, problem, context); });
}

}  // namespace fastops::kernels
