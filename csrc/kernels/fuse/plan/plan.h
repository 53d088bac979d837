// How a kernel runs one piece.
//
// The elements are numbered along the problem's axes. In the pointwise kernel, a warp takes a tile
// of 32 * E of them at a time. The other kernels have row groups or channel blocks instead.
#pragma once

#include <algorithm>
#include <string>

#include "kernels/fuse/isa/route.h"
#include "kernels/fuse/plan/channel_blocks.h"
#include "kernels/fuse/plan/problem.h"
#include "kernels/fuse/plan/row_groups.h"

namespace fastops::fuse {

struct OperandPlan {
  Layout layout;
  Path path = Path::kElements;
  // A broadcast input that is the same in all of a warp's iterations, and so is loaded once.
  bool is_invariant;
  // For an input, how many elements further on in memory to prefetch into the L2, or 0.
  int prefetch_distance;
  std::optional<int> odd;  // For the first of two that are interleaved, the second.
};

inline bool are_alike(const Layout& a, const Layout& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Dim& x, const Dim& y) {
    return x.size == y.size && x.stride[0] == y.stride[0];
  });
}

// The tiles that a warp of the pointwise kernel takes. Here `count` is 2 and `spacing` is 3:
//
//   | warp 0 | warp 1 | warp 2 | warp 0 | warp 1 | warp 2 | warp 3 | warp 4 | warp 5 | warp 3 | ...
//
// So each warp sees the same values of an input that repeats every 3 tiles.
struct Iterations {
  int count = 1;
  int spacing = 1;
};

// The tiles of a long row are aligned to one operand's memory. thread/long_row_tile.cuh draws that.
struct RowAlignment {
  Layout layout;
  int misalignment = 0;    // Of its first element.
  bool has_edges = false;  // Whether any row has elements outside its whole vectors.
};

struct Plan {
  bool is_wide;  // Has 64-bit registers.
  SlotMap slots;
  int vec_size;
  Iterations iterations;
  // The pointwise kernel takes the elements before `vectors_end` in tiles, with this many warps.
  int vectors_end, vector_warps;
  std::optional<RowGroups> groups;
  std::optional<ChannelBlocks> channels;
  int loops = 0;
  RowAlignment alignment;
  OperandPlan operands[kMaxTensors];
  Grid grid;

  bool is_scalar() const { return !groups && !channels && vectors_end == 0; }
};

Plan plan_pointwise(const Problem& problem, const Program& program, const Context& context);

// If there is a second pass, the problem's reduction outputs have been redirected to Partials.
Plan plan_rows(const Problem& problem, const Program& program, const RowGroups& groups,
               const Context& context);

// This may reorder the problem's axes.
Plan plan_channels(Problem& problem, const Program& program, const Context& context);

const char* kernel_name(const Problem& problem, const Plan& plan);
std::string describe(const Problem& problem, const Program& program, const Plan& plan);

}  // namespace fastops::fuse
