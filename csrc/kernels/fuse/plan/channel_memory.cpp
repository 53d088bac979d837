#include "kernels/fuse/plan/channel_memory.h"

namespace fastops::fuse {

ChannelMemory::ChannelMemory(const Program& program, int threads) {
  for (const Step& step : std::span(program.steps, program.step_count)) {
    const int first = step.slot / sizeof(float);
    const bool is_moments = step.opcode == Opcode::kChannelMoments;
    const int end = first + 1 + (is_moments || step.opcode == Opcode::kAffineByChannel);
    if (has(step.opcode, flag::kChannelSlot)) value_count = std::max(value_count, end);
    if (has(step.opcode, flag::kSumsChannel)) sum_count = std::max(sum_count, end);
    if (is_moments) moments |= 1u << first;
  }
  // Parts 0 and 2 borrow the elements' slots, and part 2 a table too.
  const int slot_bytes =
      std::max({program.slot_bytes, ceil_div(program.row_slot_bytes, kChannelElements), 1});
  slots = {kChannelElements, slot_bytes, sum_count * kChannelsPerThread * 4};
  bytes_per_warp = slots.warp_bytes();
  sums_offset = slots.offset_of(0, /*is_per_row=*/true);
  tables_offset = threads / kWarpSize * bytes_per_warp;
  bytes = tables_offset + std::max(value_count, 1) * kChannelTableBytes;
}

}  // namespace fastops::fuse
