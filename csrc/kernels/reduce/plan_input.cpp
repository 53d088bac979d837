#include "kernels/reduce/plan_input.h"

#include <algorithm>

namespace fastops::reduce {
namespace {

// Between one wave of long blocks and this many, the last wave runs on a mostly idle GPU.
constexpr int kSmoothWaves = 8;

}  // namespace

int vec_size_of(const Layout& layout, int width) {
  return layout[0].stride[kIn] == 1 ? kVectorBytes / width : 1;
}

bool starts_aligned(const Input& input, int elements, int inner_rank) {
  return reinterpret_cast<uintptr_t>(input.data) / input.width % elements == 0 &&
         input.layout.keeps_alignment(kIn, (1u << inner_rank) - 1, elements);
}

bool is_expanded(const Layout& layout) { return layout[layout.rank() - 1].stride[kIn] == 0; }

bool starts_own_lines(const Input& input, int inner_rank) {
  return !is_expanded(input.layout) && !input.has_mask &&
         starts_aligned(input, kLineBytes / input.width, inner_rank);
}

Pass start_pass(const Input& input, bool has_inner_dim) {
  const Layout& layout = input.layout;
  const unsigned reduced = reduced_dims(layout);
  const unsigned outer = has_inner_dim ? ~1u : ~0u;
  return {.grid = {0, kThreads},
          .vec_size = has_inner_dim ? vec_size_of(layout, input.width) : 1,
          .inner = has_inner_dim ? layout[0] : Dim{1, {}},
          .kept = layout.select(~reduced & outer),
          .reduced = layout.select(reduced & outer),
          .extent = layout.extent(kIn)};
}

int64_t wave_of(const Input& input) {
  return int64_t{blocks_per_sm(input.has_mask)} * input.sm_count;
}

int64_t choose_splits(const Input& input, int64_t blocks, int64_t batches) {
  if (!input.may_split || batches <= kSecondPassBatches) return 1;
  const int64_t wave = wave_of(input);
  if (blocks <= wave) {
    const int64_t one_wave = std::min(wave / blocks, batches);
    if (ceil_div(batches, one_wave) <= kMaxBatches) return one_wave;
  }
  const int64_t many_waves =
      std::min(ceil_div(kSmoothWaves * wave, blocks), batches / (2 * kSecondPassBatches));
  return std::max(many_waves, ceil_div<int64_t>(batches, kMaxBatches));
}

void split(Pass& pass, int64_t steps, int64_t splits, int64_t multiple) {
  pass.share = round_up(ceil_div(steps, std::max<int64_t>(splits, 1)), multiple);
  pass.splits = ceil_div(steps, pass.share);
}

}  // namespace fastops::reduce
