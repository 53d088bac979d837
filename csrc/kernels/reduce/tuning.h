// The reduction planner's thresholds, fitted on an H200.
//
// A figure in brackets is what a rule gains: the time without it over the time with it, as the
// geometric mean over the calls that it changes, among 7,300 means of benchmarks/everyday.py.
#pragma once

namespace fastops::reduce {

// A small call lasts as long as one thread does, so it wants many threads with little to do each.
constexpr struct {
  int tiny_elements = 16 * 1024;   // Up to here only latency counts, on any GPU.
  int elements_per_sm = 8 * 1024;  // The unit of the sizes below.
  double direct = 2;               // Up to this size, `direct` takes whatever it can [1.16],
  double scalar_rows = 1;          // scalar columns take rows in many short segments [1.42],
  double scalar_aligned = 0.5;     // and they take columns whose vectors are aligned, [1.11]
  double scalar_unaligned = 2;     // or are not,
  double scalar_shifted = 4;       // or are shifted on a long walk down the rows [1.18].
  double one_pass = 0.5;           // No dimension is left to a second pass.
  double brief = 0.25;             // Blocks get narrower so as not to be split [1.10].
} kSmall;

constexpr struct {
  int cost_in_batches = 4;  // A second pass takes about as long as this many loads in turn.
  int max_batches = 64;     // For one thread. This bounds the rounding error of a running sum.
  int smooth_waves = 8;     // With fewer waves of long blocks, the last leaves the GPU mostly idle.
  // The first pass leaves dimensions to the second if the fastest is shorter than this [1.28],
  int narrow_bytes = 512;
  int min_shrink = 16;                      // and it shrinks the data this much,
  int max_terms = 4096;                     // and it leaves each output no more terms than this.
  int long_call_bytes_per_sm = 256 * 1024;  // Beside more, a slow second pass counts for little.
} kTwoPasses;

// Reducing into a temporary that is ordered like the input, and transposing that [1.29].
constexpr struct {
  int min_elements_per_sm = 16 * 1024;  // Below this, the further launch costs more than it saves.
  int max_terms = 64;                   // With more for each output, the stores hardly count.
  int max_store_distance = 16;          // Neighbours in the output that are this near share a warp.
} kReorder;

constexpr struct {
  int threads = 128;
  int max_lines = 4;      // With more in each of a warp's loads, the L1 is the limit.
  int max_edge_row = 12;  // In a misaligned row this short, `rows` would find only edges [1.67].
} kDirect;

constexpr struct {
  int batches = 4;         // For each thread. With so few, the last wave is too short to matter.
  int busy_threads = 256;  // These fill an SM well enough, when the whole call is one wave.
  int min_threads = 4;     // Fewer along a row would read less than 64 bytes at a time.
  int small_segments = 2;  // A thread waits for each in turn, so a small call gives it no more.
} kRows;

constexpr struct {
  int depth = 8, aligned_depth = 16;  // Threads across the rows, unless rows or blocks are few.
  int many_blocks = 16;               // Among so many, a nearly empty one does not matter.
  int max_serial_rows = 16;  // One thread combines this many results faster than the block would.
  // Loading several rows as one needs this many such loads to repay their partial results,
  int min_merged_loads = 32;
  int max_merged_vectors_per_sm = 1024;  // and extends to whole cache lines up to this width.
} kColumns;

// The kernels that read the input as one flat run: warp_rows [1.26], short_rows [1.23] and
// slabs [1.11].
constexpr struct {
  int threads = 128;  // For rows. Setting a thread up is most of its work, so few are spare.
  int max_warp_row_vectors = 16;
  // Up to these lengths, staging a row costs less than giving it threads and reading its edges.
  int max_row_bytes = 520, max_aligned_row_bytes = 256;
  int tiny_row_bytes = 32;
  int min_rows_per_sm = 64;  // Of longer rows. With fewer, a thread for each leaves the GPU idle.
  // Small tiles leave less to do after the last load, but tiny rows need more to share the set-up.
  int row_tile_bytes = 8 * 1024, tiny_row_tile_bytes = 16 * 1024;
  int slab_tile_bytes = 16 * 1024;  // Eight fit in an SM, and so keep loads in flight at a barrier.
} kFlatRun;

}  // namespace fastops::reduce
