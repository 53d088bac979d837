#include "kernels/map/problem.h"

#include <algorithm>

#include "kernels/core/overlap.h"

namespace fastops::map {

Problem::Problem(const TensorView& out, Tensors inputs, Tensors broadcast_params)
    : operands(1 + inputs.size()) {
  const TensorView* slots[kMaxOperands] = {&out};
  std::copy(inputs.begin(), inputs.end(), slots + 1);
  for (const TensorView* param : broadcast_params) {
    slots[side_slot(sides++)] = param->is_present() ? param : nullptr;
  }
  declined = lay_out(slots);
  if (has_work()) declined = check_addresses(slots);
}

Reason Problem::check_addresses(const TensorView* const (&slots)[kMaxOperands]) const {
  if (may_overlap_itself(*slots[0])) return "the output may overlap itself";
  for (int k = 0; k < kMaxOperands; ++k) {
    if (!data[k]) continue;
    if (!slots[k]->is_aligned()) return kMisaligned;
    if (k > 0 && may_overlap(*slots[0], *slots[k]) && !are_aliases(k, 0)) {
      return "the output may overlap an input";
    }
  }
  return nullptr;
}

Reason Problem::lay_out(const TensorView* const (&slots)[kMaxOperands]) {
  const TensorView& out = *slots[0];
  for (int k = 0; k < kMaxOperands; ++k) {
    if (!slots[k]) continue;
    if (k > 0 && !slots[k]->broadcasts_to(out)) return kNoBroadcast;
    data[k] = static_cast<char*>(slots[k]->data);
    width[k] = slots[k]->width;
  }
  if (out.numel() == 0) return nullptr;

  for (int from_end = 1; from_end <= out.rank; ++from_end) {
    Dim dim{out.sizes[out.rank - from_end], {}};
    for (int k = 0; k < kMaxOperands; ++k) {
      if (slots[k]) dim.stride[k] = slots[k]->broadcast_stride(from_end);
    }
    if (!layout.append(dim)) return kTooManyDimensions;
  }
  layout.simplify();
  return nullptr;
}

void Problem::write_bits(const TensorView& saved) {
  read_bits(saved);
  if (bits.data) bits.unwritten_bytes = saved_bits_bytes(layout.numel());
}

void Problem::read_bits(const TensorView& saved) {
  if (!saved.is_present() || !has_work()) return;
  int64_t position = 1;
  for (int d = 0; d < layout.rank(); ++d) {
    layout[d].stride[operands] = position;
    position *= layout[d].size;
  }
  bits.data = static_cast<uint8_t*>(saved.data);
}

void Problem::add_second_output(const TensorView& second_out) {
  constexpr int kSlot = side_slot(0);
  sides = 1;
  data[kSlot] = static_cast<char*>(second_out.data);
  width[kSlot] = second_out.width;
  for (int d = 0; d < layout.rank(); ++d) layout[d].stride[kSlot] = layout[d].stride[0];
}

void Problem::widen_elements() {
  if (layout.rank() == 1 || layout[0].stride[0] != 1 || layout[0].stride[1] != 1) return;
  int factor = kVectorBytes / width[0];
  while (layout[0].size % factor != 0 || !runs_aligned(0, 1, factor) ||
         !runs_aligned(1, 1, factor)) {
    factor /= 2;
  }
  layout[0].size /= factor;
  for (int k = 0; k < 2; ++k) {
    width[k] *= factor;
    for (int d = 1; d < layout.rank(); ++d) layout[d].stride[k] /= factor;
  }
  layout.simplify();
}

void Problem::detach_sides() {
  if (sides == 0) return;
  side_layout = layout;
  for (int d = 0; d < layout.rank(); ++d) {
    for (int k = 1; k < kMaxOperands; ++k) {
      (k > side_slot(sides) ? layout : side_layout)[d].stride[k] = 0;
    }
  }
  layout.simplify();
  side_layout.simplify();
}

bool Problem::are_aliases(int a, int b) const {
  return data[a] == data[b] && width[a] == width[b] &&
         std::ranges::all_of(layout,
                             [&](const Dim& dim) { return dim.stride[a] == dim.stride[b]; });
}

unsigned Problem::inputs_same_as(int operand) const {
  unsigned same = 0;
  for (int k = 1; k < operands; ++k) {
    if (are_aliases(k, operand)) same |= 1u << k;
  }
  return same;
}

bool Problem::continues(unsigned chosen, int d, int64_t count) const {
  for (int k = 0; k < operands && d < layout.rank(); ++k) {
    if (chosen >> k & 1 && layout[d].stride[k] != count * layout[0].stride[k]) return false;
  }
  return d < layout.rank();
}

int Problem::misalignment(int operand, int elements) const {
  return reinterpret_cast<uintptr_t>(data[operand]) >> __builtin_ctz(width[operand]) &
         (elements - 1);
}

bool Problem::runs_aligned(int operand, unsigned run_dims, int elements) const {
  return layout.keeps_alignment(operand, run_dims, elements) &&
         misalignment(operand, elements) == 0;
}

}  // namespace fastops::map
