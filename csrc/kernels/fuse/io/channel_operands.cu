#include "kernels/fuse/io/channel_operands.cuh"

#include "kernels/fuse/plan/problem.h"

namespace fastops::fuse {

ChannelOperands::ChannelOperands(const Problem& problem, const ChannelBlocks& blocks) {
  int axes[kMaxPieceRank], rank = 0;
  std::ranges::fill(sizes_, Divisor(1));
  for (int d = 0; d < problem.axes.rank(); ++d) {
    if (blocks.loops_over(d) || problem.axes[d].size == 1) continue;
    sizes_[rank] = Divisor(problem.axes[d].size);
    axes[rank++] = d;
  }
  int count = 0;
  for (int list = 0; list < kLists; ++list) {
    starts_[list] = count;
    for (int k = 0; k < problem.operand_count; ++k) {
      const Operand& x = problem.operands[k];
      if (!x.is_per_row || x.part + x.is_output != list || problem.already_written >> k & 1)
        continue;
      Entry& entry = entries_[count++] = {Member::of(x, slot_offset(x.slot, 1)), x.width};
      for (int d = 0; d < rank; ++d) {
        entry.strides[d] = problem.axes[axes[d]].stride[k];
        entry.broadcast_axes |= (entry.strides[d] == 0) << d;
      }
    }
  }
  starts_[kLists] = count;
}

}  // namespace fastops::fuse
