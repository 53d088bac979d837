#include "kernels/reduce/pass.h"

#include <algorithm>

namespace fastops::reduce {

bool Input::starts_aligned(int elements, int inner_rank) const {
  return reinterpret_cast<uintptr_t>(data) / width % elements == 0 &&
         layout.keeps_alignment(kIn, (1u << inner_rank) - 1, elements);
}

bool Input::has_whole_vectors() const {
  return layout[0].stride[kIn] == 1 && layout[0].size % vec_size() == 0 &&
         starts_aligned(vec_size());
}

bool Input::rows_start_lines() const {
  return !is_expanded() && !has_mask && starts_aligned(kLineBytes / width);
}

Pass start_pass(const Input& input, bool has_inner_dim) {
  const Layout& layout = input.layout;
  const unsigned reduced = reduced_dims(layout);
  const unsigned outer = has_inner_dim ? ~1u : ~0u;
  return {.grid = {0, kThreads},
          .vec_size = has_inner_dim ? input.vec_size() : 1,
          .inner = has_inner_dim ? layout[0] : Dim{1, {}},
          .kept = layout.select(~reduced & outer),
          .reduced = layout.select(reduced & outer),
          .extent = layout.extent(kIn)};
}

int64_t choose_splits(const Input& input, int64_t blocks, int64_t batches) {
  if (!input.may_split || batches <= kTwoPasses.cost_in_batches) return 1;
  if (blocks <= input.wave()) {
    const int64_t one_wave = std::min(input.wave() / blocks, batches);
    if (ceil_div(batches, one_wave) <= kTwoPasses.max_batches) return one_wave;
  }
  const int64_t many_waves = std::min(ceil_div(kTwoPasses.smooth_waves * input.wave(), blocks),
                                      batches / (2 * kTwoPasses.cost_in_batches));
  return std::max(many_waves, ceil_div<int64_t>(batches, kTwoPasses.max_batches));
}

void split(Pass& pass, int64_t steps, int64_t splits, int64_t multiple) {
  pass.share = round_up(ceil_div(steps, std::max<int64_t>(splits, 1)), multiple);
  pass.splits = ceil_div(steps, pass.share);
}

}  // namespace fastops::reduce
