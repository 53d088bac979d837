#include "kernels/fuse/plan/transposing.h"

#include <algorithm>

#include "kernels/api.h"
#include "kernels/core/launch.h"

namespace fastops::fuse {
namespace {

// With fewer elements, another launch costs more than it saves.
constexpr int kMinElementsPerSm = 6 * 1024;

// From here on, that launch hardly counts.
constexpr int kLargeElementsPerSm = 16 * 1024;

// About a warp's tile. Elements that lie further apart in the output share no sector.
constexpr int kNeighbours = 256;

// Enough that the gaps between the pieces' launches hardly count.
constexpr int kPieceElementsPerSm = 128 * 1024;

// Wider elements take as long to copy as to gather.
constexpr int kMaxWidth = 4;

// Halving a shorter contiguous axis would leave runs too short for DRAM.
constexpr int kMinCutReadAxis = 128;

// The axis along which an input is contiguous, if the output's is another, and else 0.
int read_axis(const Problem& problem, int k) {
  const Axes& axes = problem.axes;
  const Operand& operand = problem.operands[k];
  if (operand.is_output || operand.is_per_row || !operand.data || axes[0].stride[k] <= 1) return 0;
  for (int d = 1; d < axes.rank(); ++d) {
    if (axes[d].stride[k] == 1) return d;
  }
  return 0;
}

// A gather is slow if each of a warp's threads loads from a line of its own, or if a tile uses
// little of each sector. Either makes a copy pay in a large call, and both together in a smaller
// one.
bool is_worth_copying(const Problem& problem, int k, int sm_count) {
  const int width = problem.operands[k].width;
  if (width == 0 || width > kMaxWidth) return false;
  Layout layout;
  problem.lay_out(layout, k);
  const int64_t lines = units_touched(layout, 0, width, kWarpSize, kLineBytes);
  const int64_t sectors = units_touched(layout, 0, width, kNeighbours, kSectorBytes);
  const bool has_own_lines = lines >= kWarpSize;
  const bool wastes_sectors = lines >= kWarpSize / 2 && 4 * sectors >= 3 * kNeighbours;
  const bool is_large = problem.numel() >= int64_t{kLargeElementsPerSm} * sm_count;
  return is_large ? has_own_lines || wastes_sectors : has_own_lines && wastes_sectors;
}

Status copy_input(const Context& context, const Problem& problem, int k, void* to,
                  const int64_t* to_strides) {
  const int rank = problem.axes.rank(), width = problem.operands[k].width;
  int64_t sizes[kMaxAxes], strides[kMaxAxes];
  for (int d = 0; d < rank; ++d) {
    sizes[d] = to_strides[d] ? problem.axes[d].size : 1;
    strides[d] = problem.axes[d].stride[k];
  }
  return kernels::copy(
      context, {to, DType::kOpaque, width, rank, sizes, to_strides},
      {first_element(problem.operands[k]), DType::kOpaque, width, rank, sizes, strides});
}

}  // namespace

Status copy_to_output(const Problem& problem, const Context& context) {
  int64_t strides[kMaxAxes];
  for (int d = 0; d < problem.axes.rank(); ++d) strides[d] = problem.axes[d].stride[0];
  return copy_input(context, problem, 1, first_element(problem.operands[0]), strides);
}

Transposer::Transposer(const Problem& problem, const Context& context)
    : context_(context),
      capacity_(std::min(problem.numel(), int64_t{kPieceElementsPerSm} * context.sm_count)) {
  context_.report = nullptr;
  // A reduction takes no temporary for its input, and pieces would change the order of its terms.
  if (problem.has_rows || std::ranges::any_of(problem.all_operands(), &Operand::is_reduction) ||
      problem.numel() < int64_t{kMinElementsPerSm} * context.sm_count) {
    return;
  }
  for (int k = 0; k < problem.operand_count; ++k) {
    const int axis = read_axis(problem, k);
    if (axis && is_worth_copying(problem, k, context.sm_count)) {
      is_transposed_[k] = true;
      read_axes_ |= 1u << axis;
    }
  }
}

// Cutting the slowest axis leaves dense operands dense.
std::optional<Cut> Transposer::needed_cut(const Problem& part) const {
  if (part.numel() <= capacity_) return std::nullopt;
  const Axes& axes = part.axes;
  for (int d = axes.rank() - 1; d >= 0; --d) {
    if (axes[d].size >= (read_axes_ >> d & 1 ? kMinCutReadAxis : 2)) return axes.cut_along(d);
  }
  return axes.cut_along(std::ranges::max_element(axes, {}, &Axis::size) - axes.begin());
}

Status Transposer::replace_inputs(Problem& piece) {
  for (int k = 0; k < piece.operand_count; ++k) {
    if (!is_transposed_[k]) continue;
    Operand& operand = piece.operands[k];
    void*& temporary = temporaries_[k];
    if (!temporary) temporary = context_.scratch->allocate(capacity_ * operand.width);
    if (!temporary) return kNoScratch;

    int64_t dense[kMaxAxes], count = 1;
    for (int d = 0; d < piece.axes.rank(); ++d) {
      const Axis& axis = piece.axes[d];
      dense[d] = axis.stride[k] ? count : 0;
      count *= axis.stride[k] ? axis.size : 1;
    }
    const Status status = copy_input(context_, piece, k, temporary, dense);
    if (status.cuda_error) return status;
    if (status.declined) continue;  // The evaluator can still gather it.
    operand.data = temporary;
    operand.offset = 0;
    for (int d = 0; d < piece.axes.rank(); ++d) piece.axes[d].stride[k] = dense[d];
  }
  return {};
}

}  // namespace fastops::fuse
