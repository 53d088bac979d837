#include "kernels/fuse/plan/transposing.h"

#include <algorithm>

#include "kernels/api.h"
#include "kernels/core/launch.h"

namespace fastops::fuse {
namespace {

// With fewer elements, another launch costs more than it saves.
constexpr int kMinElementsPerSm = 6 * 1024;

// From here on, it hardly counts.
constexpr int kLargeElementsPerSm = 16 * 1024;

// About a warp's tile. Elements that lie further apart in the output share no sector.
constexpr int kNeighbours = 256;

// Enough that the gaps between the pieces' launches hardly count.
constexpr int kPieceElementsPerSm = 128 * 1024;

// Wider elements take as long to copy as to gather.
constexpr int kMaxWidth = 4;

// The halves of a shorter axis are no runs for DRAM.
constexpr int kMinCutReadAxis = 128;

// The axis along which an input is contiguous, if the output's is another, and else 0.
int read_axis(const Problem& problem, const Operand& operand) {
  if (operand.is_output || operand.strides[0] <= 1) return 0;
  for (int axis = 1; axis < problem.rank; ++axis) {
    if (operand.strides[axis] == 1) return axis;
  }
  return 0;
}

// A gather is slow if each of a warp's threads loads from a line of its own, or if a tile uses
// little of each sector. Either makes a copy pay in a large call, and both together in a smaller
// one.
bool is_worth_copying(const Problem& problem, const Operand& operand, int sm_count) {
  const int width = operand.width;
  if (width == 0 || width > kMaxWidth) return false;
  Layout layout;
  problem.lay_out(layout, operand);
  const int64_t lines = units_touched(layout, 0, width, kWarpSize, kLineBytes);
  const int64_t sectors = units_touched(layout, 0, width, kNeighbours, kSectorBytes);
  const bool has_own_lines = lines >= kWarpSize;
  const bool wastes_sectors = lines >= kWarpSize / 2 && 4 * sectors >= 3 * kNeighbours;
  const bool is_large = problem.numel() >= int64_t{kLargeElementsPerSm} * sm_count;
  return is_large ? has_own_lines || wastes_sectors : has_own_lines && wastes_sectors;
}

}  // namespace

Transposer::Transposer(const Problem& problem, const Context& context)
    : context_(context),
      capacity_(std::min(problem.numel(), int64_t{kPieceElementsPerSm} * context.sm_count)) {
  context_.report = nullptr;
  // A reduction takes no temporary for its input, and pieces would change the order of its terms.
  if (problem.has_rows || problem.accumulates() ||
      problem.numel() < int64_t{kMinElementsPerSm} * context.sm_count) {
    return;
  }
  for (int k = 0; k < problem.operand_count; ++k) {
    const int axis = read_axis(problem, problem.operands[k]);
    if (axis && is_worth_copying(problem, problem.operands[k], context.sm_count)) {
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
