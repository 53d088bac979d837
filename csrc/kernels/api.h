// The kernel library's API. It knows nothing of torch or Python.
//
// Every function takes tensors on the current GPU, in any layout, with the output first. It checks
// shapes, alignment and overlap, then plans and launches on the context's stream, or else declines
// with nothing written. Inputs broadcast to an elementwise output, and may be that output.
// The caller answers for the dtypes: they are the output's, unless a comment says otherwise.
#pragma once

#include "kernels/core/call.h"
#include "kernels/core/overlap.h"
#include "kernels/fuse/isa/program.h"

#pragma GCC visibility push(default)

namespace fastops::kernels {

// Whether the kernels can run on the current GPU. Nothing else may be called for one that they
// cannot run on.
Status inspect_gpu(Gpu* gpu);

const char* error_text(int cuda_error);

// Makes a kernel of the machine code that was compiled from a KernelSource, for the current GPU. It
// declines if that cannot be done, or would be slow.
Status load_kernel(const void* image, int64_t bytes, const void** kernel);

// The most shared memory that a block can have on the current GPU.
Status count_shared_bytes(int* count);

// ---- Clamps ----
//
// `bits` is absent, or has saved_bits_bytes() bytes. Bit i then says whether the gradient passes at
// element i of the output, counted in its memory order.

// Bit patterns in the tensor's dtype. PyTorch's rules for ties, signed zeros and bounds that the
// dtype cannot hold differ by op and by version, and all come down to the choice of these values.
struct FloatBounds {
  uint64_t low, high;
  uint64_t below, above;         // x < below gives low; then x > above gives high.
  uint64_t pass_low, pass_high;  // The gradient passes in this closed interval,
  bool nan_passes;               // and perhaps at NaN.
};

struct IntegerBounds {
  int64_t low, high;
};

// A bound that is not in use still needs a tensor, which is ignored.
struct TensorBounds {
  bool has_low, has_high;
  bool orders_zeros;  // Whether -0 counts as less than +0. If not, both bounds are in use.
};

Status clamp_float(const Context& context, const TensorView& out, const TensorView& bits,
                   const TensorView& x, const FloatBounds& bounds);
Status clamp_integer(const Context& context, const TensorView& out, const TensorView& x,
                     const IntegerBounds& bounds);
Status clamp_float_between(const Context& context, const TensorView& out, const TensorView& bits,
                           const TensorView& x, const TensorView& low, const TensorView& high,
                           const TensorBounds& bounds);
Status clamp_integer_between(const Context& context, const TensorView& out, const TensorView& x,
                             const TensorView& low, const TensorView& high,
                             const TensorBounds& bounds);

// grad * slope where the bit is set, else 0. `out` is dense, in the order of forward's output.
Status gradient_from_bits(const Context& context, const TensorView& out, const TensorView& bits,
                          const TensorView& grad, double slope);

// ---- Hard gates ----

// PyTorch uses the float nearest to 1/6 for doubles too.
constexpr float kOneSixth = 1.0f / 6.0f;

Status hardsigmoid(const Context& context, const TensorView& out, const TensorView& bits,
                   const TensorView& x);
Status hardswish(const Context& context, const TensorView& out, const TensorView& x);
Status hardswish_gradient(const Context& context, const TensorView& out, const TensorView& grad,
                          const TensorView& x);

// ---- Copies ----

Status copy(const Context& context, const TensorView& out, const TensorView& x);

constexpr bool can_cast(DType to, DType from) {
  return from != DType::kOpaque && to != DType::kOpaque &&
         (is_float(to) || (is_float(from) && width_of(to) == 1));
}

Status cast(const Context& context, const TensorView& out, const TensorView& x,
            const CastRules& rules);

// ---- Reductions ----
//
// `dims` has a bit for each reduced dimension of `x`, which has a float dtype. `out` has those
// dimensions at size 1 or not at all. It is dense, and has x's dtype or its math_dtype().

Status sum(const Context& context, const TensorView& out, const TensorView& x, uint64_t dims);
Status mean(const Context& context, const TensorView& out, const TensorView& x, uint64_t dims);

// The sum times `scale`. `out` may have any strides, and from float32 a dtype of 16 bits.
Status scaled_sum(const Context& context, const TensorView& out, const TensorView& x, uint64_t dims,
                  double scale);

// What involves no rounding: an extreme of float32, float64 or int64, or a sum of int64. `x` is
// not empty, and `out` is as for scaled_sum().
Status reduce_exactly(const Context& context, const TensorView& out, const TensorView& x,
                      uint64_t dims, ReduceOp op);

// grad / terms. `grad` may have the output's math_dtype().
Status mean_gradient(const Context& context, const TensorView& out, const TensorView& grad,
                     int64_t terms);

// ---- Programs ----

// Runs `program` on every element. Unlike the other functions, this one leaves overlap and
// alignment to the caller, who may have several launches to vouch for. It declines only for
// lack of scratch memory.
Status evaluate(const Context& context, const fuse::Launch& launch, const fuse::Program& program,
                const CastRules& rules);

// The same for each of many calls, in a few launches.
Status evaluate_lists(const Context& context, const fuse::Lists& lists,
                      const fuse::Program& program, const CastRules& rules);

// The most elements that a launch of `program` with whole rows may have in one, on the current GPU.
Status find_longest_row(const fuse::Program& program, int* length);

// ---- Random numbers ----

// A launch of PyTorch's dropout kernel, whose shape decides which element gets which number.
struct Dropout {
  double keep_probability;
  int threads;   // In the whole grid. A multiple of 8.
  int vec_size;  // 1, 2, 4 or 8.
  PhiloxState state;
};

// Fills the dense, nonempty bytes of `bits`. Bit i says whether that launch keeps its element i.
Status dropout_mask(const Context& context, const TensorView& bits, const Dropout& dropout);

// ---- Fused ops ----
//
// Their bounds are in the math_dtype() of the input and the output.

struct ScaleClamp {
  double scale, bias;  // For when those tensors are absent.
  FloatBounds bounds;
  bool clamps;  // False if there are no bounds, or none that saturation would not apply anyway.
  bool rounds;
  bool passes_everywhere;  // The gradient, even at NaN.
};

// From any dtype to any but bool; between two of one byte, with no `bits`. `scale` and `bias` are
// float64 if the arithmetic is, and else narrower floats.
Status scale_clamp(const Context& context, const TensorView& out, const TensorView& bits,
                   const TensorView& x, const TensorView& scale, const TensorView& bias,
                   const ScaleClamp& options);
// grad * scale where the bit is set. `out` and `grad` are both float64, or both narrower floats.
Status scale_clamp_gradient(const Context& context, const TensorView& out, const TensorView& bits,
                            const TensorView& grad, const TensorView& scale, double if_absent);

// The mean of the terms that a bool `mask` picks. The divisors, at least 1, go to `counts` if that
// is present, as int64 in the layout of `out`.
Status masked_mean(const Context& context, const TensorView& out, const TensorView& counts,
                   const TensorView& x, const TensorView& mask, uint64_t dims);
// x where the bool `mask` is set, else 0.
Status zero_unless(const Context& context, const TensorView& out, const TensorView& x,
                   const TensorView& mask);

Status clamp_mean(const Context& context, const TensorView& out, const TensorView& x, uint64_t dims,
                  const FloatBounds& bounds);
// grad / terms where x is within the bounds, else 0.
Status clamp_mean_gradient(const Context& context, const TensorView& out, const TensorView& x,
                           const TensorView& grad, int64_t terms, const FloatBounds& bounds);

struct Swiglu {
  FloatBounds gate_bounds, up_bounds;
  bool passes_everywhere;  // The gradient, even at NaN.
  double alpha, up_bias;
};

Status swiglu(const Context& context, const TensorView& out, const TensorView& gate,
              const TensorView& up, const Swiglu& options);
// `of_up` has the sizes and strides of `of_gate`, and overlaps nothing.
Status swiglu_gradient(const Context& context, const TensorView& of_gate, const TensorView& of_up,
                       const TensorView& grad, const TensorView& gate, const TensorView& up,
                       const Swiglu& options);

// The same, where each gate and its up are one element of twice the width.
Status packed_swiglu(const Context& context, const TensorView& out, const TensorView& pairs,
                     const Swiglu& options);
Status packed_swiglu_gradient(const Context& context, const TensorView& of_pairs,
                              const TensorView& grad, const TensorView& pairs,
                              const Swiglu& options);

}  // namespace fastops::kernels

#pragma GCC visibility pop
