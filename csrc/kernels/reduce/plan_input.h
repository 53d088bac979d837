// What one launch of the reduction engine reads, and the steps that its planners share.
#pragma once

#include "kernels/reduce/plan.h"

namespace fastops::reduce {

// Kernels count in 31 bits, and may run a little past the end.
constexpr int64_t kMaxCount = (int64_t{1} << 31) - (1 << 24);

// Up to here only latency counts, on any GPU.
constexpr int kTinyElements = 16 * 1024;

// A second pass costs about as much as this many batches in turn.
constexpr int kSecondPassBatches = 4;

// Bounds the rounding error of a running sum.
constexpr int kMaxBatches = 64;

constexpr int kVectorsPerLine = kLineBytes / kVectorBytes;

struct Input {
  const Layout& layout;
  const void* data;
  int width;
  int sum_width;
  int sm_count;
  KernelOverrides overrides;
  int64_t small_elements;  // Up to about this many, single elements beat vectors.
  bool may_split;
  bool has_mask = false;
};

int vec_size_of(const Layout& layout, int width);

// Whether every run of the `inner_rank` fastest dimensions starts at a multiple of `elements`.
bool starts_aligned(const Input& input, int elements, int inner_rank);

// Whether runs of the `inner_rank` fastest dimensions each start a cache line, and none repeats.
bool starts_own_lines(const Input& input, int inner_rank);

bool is_expanded(const Layout& layout);

// The caller sets the kernel and the number of tiles.
Pass start_pass(const Input& input, bool has_inner_dim = true);

// The blocks that run at once.
int64_t wave_of(const Input& input);

// Into how many shares to cut the work of `blocks` blocks, whose threads each load `batches` times:
// enough for one full wave, or else for many.
int64_t choose_splits(const Input& input, int64_t blocks, int64_t batches);

// Divides `steps` among at most `splits` blocks, in multiples of what one takes at a time.
void split(Pass& pass, int64_t steps, int64_t splits, int64_t multiple);

}  // namespace fastops::reduce
