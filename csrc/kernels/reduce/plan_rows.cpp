// Plans the rows kernel: how many threads share an output, and how many blocks.
#include <algorithm>

#include "kernels/reduce/pass.h"

namespace fastops::reduce {

Pass plan_rows(const Input& input) {
  Pass pass = start_pass(input);
  RowsPlan& plan = pass.kernel.emplace<RowsPlan>();
  plan.aligned = pass.vec_size == 1 || input.has_whole_vectors();
  plan.vectors = std::max<int64_t>(pass.inner.size / pass.vec_size, 1);
  const int64_t outputs = pass.kept.numel(), segments = pass.reduced.numel();
  const int64_t vectors = segments * plan.vectors;

  // A small problem gives each thread less, to use more of the GPU.
  const int64_t per_thread = std::clamp<int64_t>(
      outputs * vectors / (input.sm_count * kRows.busy_threads), 1, kBatch * kRows.batches);
  const auto threads_for = [&](int64_t count) {
    return std::min<int64_t>(ceil_power_of_two(ceil_div(count, per_thread + per_thread / 4)),
                             kThreads);
  };
  const int64_t fewest = std::clamp<int64_t>(plan.vectors / (kBatch - 1),
                                             std::min<int64_t>(plan.vectors, 2), kRows.min_threads);
  plan.along = std::max(threads_for(plan.vectors), floor_power_of_two(fewest));
  plan.across =
      std::clamp<int64_t>(threads_for(vectors) / plan.along, 1, floor_power_of_two(segments));
  // In a tiny call, no thread should wait for one edge after another [1.13].
  if (!plan.aligned && segments > 1 && input.layout.numel() <= kSmall.tiny_elements) {
    plan.along = std::max(plan.along, pass.vec_size);
    plan.across = std::min<int64_t>(
        {threads_for(vectors), kThreads / plan.along, ceil_power_of_two(segments)});
  }
  plan.has_long_batches =
      pass.vec_size == 1 || (plan.along >= kVectorsPerLine && input.rows_start_lines());

  const int64_t batches = ceil_div<int64_t>(vectors, plan.along * plan.across * kBatch);
  const int64_t splits = choose_splits(input, outputs, batches);
  // Segments are cut into stretches only where there are too few to share out whole.
  const int64_t stretches =
      segments >= splits * plan.across ? 1 : ceil_div(splits * plan.across, segments);
  plan.stretch_vectors = round_up<int64_t>(ceil_div(plan.vectors, stretches), plan.along);
  split(pass, segments * ceil_div<int64_t>(plan.vectors, plan.stretch_vectors), splits,
        plan.across);
  pass.grid.tiles = ceil_div<int64_t>(outputs * pass.splits, kThreads / (plan.along * plan.across));
  pass.grid.shared_bytes = kThreads / kWarpSize * input.functor.value_width;
  return pass;
}

}  // namespace fastops::reduce
