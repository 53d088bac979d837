#include "kernels/functors/cast/parts.cuh"

namespace fastops::kernels {

Status cast(const Context& context, const TensorView& out, const TensorView& x,
            const CastRules& rules) {
  if (!can_cast(out.dtype, x.dtype)) return kUnsupportedDType;
  const Encoding to{.dtype = out.dtype,
                    .e4m3_saturates = rules.e4m3_saturates,
                    .double_rounds_twice = rules.double_rounds_twice};
  map::Problem problem(out, {&x});
  return dispatch_dtype_width(
      out.dtype, [&](auto t) { return cast_to<decltype(t)>(to, x.dtype, problem, context); });
}

}  // namespace fastops::kernels
