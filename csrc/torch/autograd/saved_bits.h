// Autograd for a clamp-like op: one whose gradient is the incoming one times a constant, or zero,
// so that one bit per element is all that backward needs.
#pragma once

#include "autograd/saving.h"

namespace fastops {

struct SavedBitsOp : Op {
  struct Gradient {
    double slope = 1;
    // Whether it is a function of the input too, with derivative zero. In PyTorch the activations'
    // gradients are, and the clamps' are not.
    bool leads_to_input = false;
  };

  SavedBitsOp(const char* name, Gradient gradient) : Op(name), gradient(gradient) {}

  const Gradient gradient;
};

// For a kernel to fill, beside `out`.
at::Tensor allocate_saved_bits(const at::Tensor& out);

// The whole of such an op, once `out` is chosen: a new tensor, or `x`, or else an `out=` argument
// that check_out() has passed. `kernel` gets the bits to fill, which are undefined if `x` needs no
// gradient.
Outcome run_saving_bits(const SavedBitsOp& op, const at::Tensor& x, const at::Tensor& out,
                        bool is_new, c10::function_ref<Reason(const at::Tensor& bits)> kernel);

// Backward's side, for a step of a SavedBitsOp.
class SavedBits {
 public:
  // Raises if `saved` is not what forward saved. `ctx` has the output's order.
  SavedBits(AutogradContext* ctx, Step step, const at::Tensor& saved, const at::Tensor& grad);

  const at::Tensor& tensor() const { return bits_; }

  // A kernel that reads the bits writes to this.
  at::Tensor allocate_result(const at::Tensor& grad, at::ScalarType dtype) const;

  // `grad` times the op's slope where the bit is set, else 0. It can be differentiated again.
  at::Tensor apply(const at::Tensor& grad) const;

 private:
  Outcome apply_in_kernel(const at::Tensor& grad, const at::Tensor& input) const;
  at::Tensor apply_in_torch(const at::Tensor& grad, const at::Tensor& input) const;

  Step step_;
  SavedBitsOp::Gradient gradient_;
  at::Tensor bits_;
  at::DimVector strides_;
};

}  // namespace fastops
