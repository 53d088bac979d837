#include "kernels/fuse/plan/paths.h"

namespace fastops::fuse {

bool is_broadcast(const Layout& layout) {
  return std::ranges::any_of(layout, [](const Dim& dim) { return dim.stride[0] == 0; });
}

int choose_vec_size(const Problem& problem, const Plan& plan) {
  for (int k = 0; k < problem.operand_count; ++k) {
    const int width = problem.operands[k].width;
    if (!problem.operands[k].data || problem.operands[k].is_per_row) continue;
    if (width == 8 || (width == 4 && !is_broadcast(plan.operands[k].layout))) return 4;
  }
  return 8;
}

Path choose_path(const Operand& operand, const Layout& layout, int vec_size, int whole,
                 int row_length) {
  // In a row shorter than this, too many vectors would cross its end.
  constexpr int kMinShiftedRow = 128;
  const int64_t length = layout[0].size, stride = layout[0].stride[0];
  const bool is_bits = operand.width == 0;
  const auto may_take = [&](Path path) {
    return is_possible(path, operand.width, vec_size, operand.is_output);
  };
  if (!operand.data) return Path::kNoMemory;
  if (stride == 0 && length >= vec_size && may_take(Path::kRepeated)) return Path::kRepeated;
  if (stride != 1) return Path::kElements;

  const int unit = is_bits ? 8 : vec_size;
  const int64_t first = reinterpret_cast<uintptr_t>(operand.data) / std::max(operand.width, 1);
  if (whole % unit == 0 && ((is_bits ? 0 : first) + operand.offset) % unit == 0) {
    if (layout.rank() == 1) return Path::kFlat;
    if (length % unit == 0 && layout.keeps_alignment(0, 1, unit)) return Path::kRows;
  }
  // A vector that is written must not cross the end of the operand's row.
  const bool may_shift =
      !operand.is_output || (row_length >= kMinShiftedRow && length % row_length == 0);
  return may_take(Path::kShifted) && may_shift && length >= kMinShiftedRow ? Path::kShifted
                                                                           : Path::kElements;
}

}  // namespace fastops::fuse
