// Every op's kernel entry point. Operands are listed after the output, in the problem's order.
#pragma once

#include "kernels/common/dtype.h"
#include "kernels/map/plan.h"
#include "kernels/reduce/plan.h"

namespace fastops::kernels {

// Bit patterns in the tensor's dtype. PyTorch's rules for ties, signed zeros and bounds that the
// dtype cannot hold differ by op and by version, and all come down to the choice of these values.
struct FloatBounds {
  uint64_t low, high;
  uint64_t below, above;         // x < below gives low; then x > above gives high.
  uint64_t pass_low, pass_high;  // The gradient passes in this closed interval,
  bool nan_passes;               // and perhaps at NaN.
};

struct TensorBounds {
  bool has_low, has_high;
  bool orders_zeros;  // Whether -0 counts as less than +0. If not, both bounds are present.
};

struct CastRules {
  bool e4m3_saturates;
  bool double_rounds_twice;  // Through float, on its way to 16 or 8 bits.
};

// Whether this build has code for the current device.
bool runs_on_current_device();

// (x)
Status clamp_float(DType dtype, const FloatBounds& bounds, const map::Call& call);
Status clamp_integer(DType dtype, int64_t low, int64_t high, const map::Call& call);
Status hardsigmoid(DType dtype, const map::Call& call);
Status hardswish(DType dtype, const map::Call& call);

// (x, low, high). An absent bound still needs an operand, which is ignored.
Status clamp_float_between(DType dtype, const TensorBounds& bounds, const map::Call& call);
Status clamp_integer_between(DType dtype, const TensorBounds& bounds, const map::Call& call);

// PyTorch uses the float nearest to 1/6 for doubles too.
constexpr float kOneSixth = 1.0f / 6.0f;

// (grad): grad * slope where the mask is set, else 0.
Status masked_gradient(DType dtype, double slope, const map::Call& call);
// (grad, x)
Status hardswish_gradient(DType dtype, const map::Call& call);
// (grad): grad / terms, where `from` is `to` or its arithmetic type.
Status mean_gradient(DType to, DType from, int64_t terms, const map::Call& call);

// (source)
Status copy(const map::Call& call);
Status copy_bools(const map::Call& call);  // Any byte but 0 becomes 1.
Status cast(DType to, DType from, CastRules rules, const map::Call& call);

constexpr bool can_cast(DType to, DType from) {
  return is_float(to) || (is_float(from) && width_of(to) == 1);
}

Status sum(const reduce::Call& call);

// The fused ops. Their bounds are in the arithmetic type: float64 if an operand has 8 bytes, else
// float32.

struct ScaleClamp {
  DType to, from;
  map::Table scale, bias;
  FloatBounds bounds;
  bool clamps;  // False if there are no bounds, or none that saturation would not apply anyway.
  bool rounds;
  bool passes_everywhere;  // The gradient, even at NaN.
};

// (x), with the tables (scale, bias)
Status scale_clamp(const ScaleClamp& arguments, const map::Call& call);
// (grad), with the table (scale): grad * scale where the mask is set. Both dtypes are float64, or
// both are narrower floats.
Status scale_clamp_gradient(DType to, DType from, const map::Table& scale, const map::Call& call);

Status masked_mean(const reduce::Call& call);
// (x, bool mask): x where the mask is set, else 0.
Status zero_unless(DType dtype, const map::Call& call);

Status clamp_mean(const FloatBounds& bounds, const reduce::Call& call);
// (x, grad): grad / terms where x is within the bounds, else 0.
Status clamp_mean_gradient(DType dtype, const FloatBounds& bounds, int64_t terms,
                           const map::Call& call);

struct Swiglu {
  DType dtype;
  FloatBounds gate_bounds, up_bounds;
  bool passes_everywhere;  // The gradient, even at NaN.
  double alpha, up_bias;
  bool is_packed = false;  // Each gate and its up are one element of twice the width.
};

// (gate, up), or (packed)
Status clamped_swiglu(const Swiglu& arguments, const map::Call& call);
// (grad, gate, up), with up's gradient as the twin of gate's; or (grad, packed)
Status clamped_swiglu_gradient(const Swiglu& arguments, const map::Call& call);

}  // namespace fastops::kernels
