#include "kernels/fuse/plan/list_blocks.h"

#include <numeric>

namespace fastops::fuse {

ListBlocks::ListBlocks(const Lists& lists, const Program& program, const Context& context)
    : memory(program, kListThreads) {
  int bytes = 0;  // For each element.
  for (const Operand& operand : std::span(lists.operands, lists.operand_count)) {
    if (operand.is_per_row) continue;
    bytes += operand.width;
    if (operand.width == 4) vec_size = 4;
  }
  prefetches = bytes <= kMostPrefetchedBytes;
  // A long chunk amortizes a block's scalar steps, but the GPU idles while the last ones end. On an
  // H200, AdamW in 16 bits takes 1.29 times the stream time with 3 iterations, and 1.13 with 19.
  constexpr int kIterationsTimesBytes = 256, kMinWaves = 2;
  const int64_t numel = std::reduce(lists.numels, lists.numels + lists.call_count);
  const int resident = resident_blocks(kListThreads / kWarpSize, memory.bytes, false, context);
  iterations = std::clamp<int64_t>(numel / kListIterationLength / resident / kMinWaves, 1,
                                   ceil_div(kIterationsTimesBytes, std::max(bytes, 2)));
  const int most_calls = std::min(kMaxListCalls, kMaxListAddresses / lists.tensors_per_call);
  calls_per_launch = even_part(lists.call_count, most_calls, 1);
}

}  // namespace fastops::fuse
