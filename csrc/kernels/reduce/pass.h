// Plans one launch of the reduction engine. plan.cpp puts one or two together.
#pragma once

#include "kernels/reduce/plan.h"
#include "kernels/reduce/tuning.h"

namespace fastops::reduce {

// Kernels count in 31 bits, and may run a little past the end.
constexpr int64_t kMaxCount = (int64_t{1} << 31) - (1 << 24);

constexpr int kVectorsPerLine = kLineBytes / kVectorBytes;

// What the launch reads, and what the planner may choose for it.
struct Input {
  const Layout& layout;
  const void* data;
  int width;
  FunctorInfo functor;
  int sm_count;
  KernelOverrides overrides;
  bool may_split;  // Whether a second pass can follow.
  bool has_mask = false;

  bool reduces_rows() const { return layout[0].stride[kOut] == 0; }
  bool is_expanded() const { return layout[layout.rank() - 1].stride[kIn] == 0; }
  int vec_size() const { return layout[0].stride[kIn] == 1 ? kVectorBytes / width : 1; }

  // A size from kSmall, in elements.
  int64_t small(double size) const { return size * kSmall.elements_per_sm * sm_count; }
  bool is_small(double size) const { return layout.numel() <= small(size); }

  // The blocks that run at once.
  int64_t wave() const { return int64_t{blocks_per_sm(has_mask)} * sm_count; }

  // Whether every run of the `inner_rank` fastest dimensions starts at a multiple of `elements`.
  bool starts_aligned(int elements, int inner_rank = 1) const;
  // Whether the fastest dimension is whole, aligned vectors.
  bool has_whole_vectors() const;
  // Whether each row starts a cache line, and none repeats.
  bool rows_start_lines() const;
};

// The caller sets the kernel and the number of tiles.
Pass start_pass(const Input& input, bool has_inner_dim = true);

// Into how many shares to cut the work of `blocks` blocks, whose threads each load `batches` times:
// enough for one full wave, or else for many.
int64_t choose_splits(const Input& input, int64_t blocks, int64_t batches);

// Divides `steps` among at most `splits` blocks, in multiples of what one takes at a time.
void split(Pass& pass, int64_t steps, int64_t splits, int64_t multiple);

// Each kernel's own plan, if it can take the input.
std::optional<Pass> plan_direct(const Input& input);
std::optional<Pass> plan_flat_run(const Input& input);  // warp_rows, short_rows or slabs.
Pass plan_rows(const Input& input);                     // The fastest dimension is reduced.
Pass plan_columns(const Input& input, int vec_size);    // It is kept, or `vec_size` is 1.

// Whether `direct`, if it can take the input, is the fastest kernel.
bool prefers_direct(const Input& input);

Pass choose_pass(const Input& input);

}  // namespace fastops::reduce
