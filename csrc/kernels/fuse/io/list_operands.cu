#include "kernels/fuse/io/list_operands.cuh"

#include <climits>
#include <numeric>

#include "kernels/core/layout.h"

namespace fastops::fuse {

ListOperands::ListOperands(const Lists& lists, const ListBlocks& plan, int first_call)
    : call_count_(std::min(plan.calls_per_launch, lists.call_count - first_call)),
      tensors_per_call_(lists.tensors_per_call),
      vec_size_(plan.vec_size),
      prefetches_(plan.prefetches) {
  int count = 0;
  for (int group = 0; group < kGroups; ++group) {
    starts_[group] = count;
    for (int k = 0; k < lists.operand_count; ++k) {
      const Operand& x = lists.operands[k];
      if (2 * x.part + x.is_output != group) continue;
      const int slot = slot_offset(x.slot, x.is_per_row ? 1 : kChannelElements);
      entries_[count++] = Entry::of(slot, x.width, lists.tensor_of_operand[k]);
    }
  }
  starts_[kGroups] = count;

  Layout flat;
  flat.append({INT_MAX, {1}});
  flat_ = {{}, Addressing(flat), INT_MAX, Divisor(1)};
  const bool has_elements = starts_[2] < starts_[4] || plan.memory.sum_count > 0;
  const int64_t chunk = plan.iterations * kListIterationLength;
  first_blocks_[0] = 0;
  for (int call = 0; call < call_count_; ++call) {
    numels_[call] = has_elements ? lists.numels[first_call + call] : 0;
    first_blocks_[call + 1] =
        first_blocks_[call] + std::max<int>(ceil_div(numels_[call], chunk), 1);
  }
  std::copy_n(lists.data + int64_t{first_call} * tensors_per_call_, call_count_ * tensors_per_call_,
              data_);
}

// Each operand of the loop is a group of its own, with the number of its entry.
void ListOperands::describe(Specialization& known) const {
  known.parts[1].inputs = {starts_[2], starts_[3]};
  known.parts[1].outputs = {starts_[3], starts_[4]};
  for (int k = starts_[2]; k < starts_[4]; ++k) {
    known.groups[k].route = Route{Path::kFlat, entries_[k].width(), vec_size_}.number();
    known.groups[k].prefetches = prefetches_;
    known.members[k].slot = entries_[k].slot();
  }
}

int64_t ListOperands::total_numel() const { return std::reduce(numels_, numels_ + call_count_); }

}  // namespace fastops::fuse
