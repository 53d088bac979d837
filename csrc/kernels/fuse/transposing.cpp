#include "kernels/fuse/transposing.h"

#include <algorithm>

#include "kernels/api.h"
#include "kernels/core/launch.h"

namespace fastops::fuse {
namespace {

// With fewer elements, another launch costs more than it saves.
constexpr int kMinElementsPerSm = 16 * 1024;

// Enough that the gaps between the pieces' launches hardly count.
constexpr int kPieceElementsPerSm = 128 * 1024;

// Wider elements take as long to copy as to gather.
constexpr int kMaxWidth = 4;

// Shorter axes leave the copy's tiles mostly empty.
constexpr int kMinAxis = 32;

// The halves of a shorter axis are no runs for DRAM.
constexpr int kMinCutReadAxis = 128;

// The axis along which an input is contiguous, if it is worth transposing, and else 0.
int read_axis(const Problem& problem, const Operand& operand) {
  if (operand.is_output || operand.width > kMaxWidth || problem.sizes[0] < kMinAxis ||
      operand.strides[0] * operand.width < kLineBytes) {
    return 0;
  }
  for (int axis = 1; axis < problem.rank; ++axis) {
    if (operand.strides[axis] == 1 && problem.sizes[axis] >= kMinAxis) return axis;
  }
  return 0;
}

}  // namespace

Transposer::Transposer(const Problem& problem, const Context& context)
    : context_(context),
      capacity_(std::min(problem.numel(), int64_t{kPieceElementsPerSm} * context.sm_count)) {
  context_.report = nullptr;
  // A reduction takes no temporary for its input, and pieces would change the order of its terms.
  if (problem.has_rows || problem.gathers() ||
      problem.numel() < int64_t{kMinElementsPerSm} * context.sm_count) {
    return;
  }
  for (int k = 0; k < problem.operand_count; ++k) {
    if (const int axis = read_axis(problem, problem.operands[k])) {
      is_transposed_[k] = true;
      read_axes_ |= 1u << axis;
    }
  }
}

// Cutting the slowest axis leaves dense operands dense.
std::optional<Problem::Cut> Transposer::needed_cut(const Problem& part) const {
  if (part.numel() <= capacity_) return std::nullopt;
  const auto may_cut = [&](int axis) {
    return part.sizes[axis] >= (read_axes_ >> axis & 1 ? kMinCutReadAxis : 2);
  };
  int axis = part.rank - 1;
  while (axis >= 0 && !may_cut(axis)) --axis;
  if (axis < 0) axis = std::max_element(part.sizes, part.sizes + part.rank) - part.sizes;
  return part.cut_along(axis);
}

Status Transposer::replace_inputs(Problem& piece) {
  for (int k = 0; k < piece.operand_count; ++k) {
    if (!is_transposed_[k]) continue;
    Operand& operand = piece.operands[k];
    void*& temporary = temporaries_[k];
    if (!temporary) temporary = context_.scratch->allocate(capacity_ * operand.width);
    if (!temporary) return kNoScratch;

    Operand copied = operand;
    copied.data = temporary;
    copied.offset = 0;
    int64_t sizes[kMaxAxes], count = 1;
    for (int axis = 0; axis < piece.rank; ++axis) {
      const bool repeats = operand.strides[axis] == 0;
      sizes[axis] = repeats ? 1 : piece.sizes[axis];
      copied.strides[axis] = repeats ? 0 : count;
      count *= sizes[axis];
    }
    const auto view = [&](const Operand& x) {
      return TensorView{first_element(x), DType::kOpaque, x.width, piece.rank, sizes, x.strides};
    };
    const Status status = kernels::copy(context_, view(copied), view(operand));
    if (status.cuda_error) return status;
    // The evaluator can still gather what the copy declines.
    if (!status.declined) operand = copied;
  }
  return {};
}

}  // namespace fastops::fuse
