// How the pointwise kernel runs one piece.
//
// The elements are numbered in the first output's order. A warp takes a tile of 32 * E of them at
// a time, as vectors of `lanes` elements that its threads take in turns.
#pragma once

#include <string>

#include "kernels/fuse/code.h"
#include "kernels/fuse/problem.h"

namespace fastops::fuse {

constexpr int kMaxThreads = 128;

// On an SM: as many as leave a thread enough registers.
constexpr int max_resident_warps(bool is_wide) { return is_wide ? 16 : 32; }

// How an operand moves between global memory and its slot. A row is its fastest dimension.
enum class Path : uint8_t {
  kFlat,      // It is one aligned row.
  kRows,      // Its rows are whole, aligned vectors.
  kRepeated,  // An input that is constant along rows of a vector or more.
  kShifted,   // An input with long, contiguous rows that are not aligned.
  kElements,  // Anything else.
};

// Whether a plan may choose this. A width of 0 is that of packed bits.
constexpr bool is_possible(Path path, int width, int lanes, bool is_output) {
  if (width == 8 && lanes == 8) return false;
  if (path == Path::kRepeated) return !is_output && width > 0;
  return path != Path::kShifted || (!is_output && width > 0 && width < 8);
}

struct OperandPlan {
  Path path;
  // An input that repeats so that each warp sees the same values in all its tiles, and loads them
  // only for the first.
  bool stays;
  // For an input, how many elements further on in memory to ask the L2 for, or 0.
  int ahead;
};

struct Plan {
  bool is_wide;  // Has 64-bit registers.
  int elements;  // Per thread: the E of the kernel.
  int lanes;
  OperandPlan operands[kMaxTensors];
  Grid grid;
};

Plan make_plan(const Problem& problem, const Program& program, const Context& context);

std::string describe(const Problem& problem, const Program& program, const Plan& plan);

}  // namespace fastops::fuse
