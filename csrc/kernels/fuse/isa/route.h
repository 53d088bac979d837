// The ways in which an operand moves between global memory and its slot.
#pragma once

#include <bit>

#include "kernels/core/launch.h"

namespace fastops::fuse {

// A row is the operand's fastest dimension.
enum class Path : uint8_t {
  kFlat,         // It is one aligned row.
  kRows,         // Its rows are whole, aligned vectors.
  kRepeated,     // An input that is constant along rows of a vector or more.
  kShifted,      // Long, contiguous rows that are not aligned. Only kernels with rows write so.
  kInterleaved,  // One of two operands that alternate in memory, and together fill whole vectors.
  kNoMemory,     // Offsets that come in, or an assertion that goes out. See Operand.
  kElements,     // Anything else that has a value for each element.
  kPerRow,       // One value for each row. Its layout counts segments, not elements.
};

// Whether a plan may choose this. A width of 0 is that of packed bits.
constexpr bool is_possible(Path path, int width, int vec_size, bool is_output) {
  if (path == Path::kPerRow) return true;
  if (width == 8 && vec_size == 8) return false;
  if (path == Path::kInterleaved) return vec_size == 4 && width > 0 && width < 8;
  if (path == Path::kRepeated) return !is_output && width > 0;
  if (path == Path::kNoMemory) return width == (is_output ? 1 : 4);
  return path != Path::kShifted ||
         (width > 0 && width < 8 && (!is_output || width * vec_size <= kVectorBytes));
}

// A kind of transfer. Each has code of its own, which one jump reaches.
struct Route {
  Path path;
  int width;  // 0 for packed bits.
  int vec_size;

  static constexpr int kCount = 8 * 5 * 2;

  constexpr int number() const {
    return (static_cast<int>(path) * 5 + std::bit_width(unsigned(width))) * 2 + vec_size / 8;
  }
  static constexpr Route with_number(int number) {
    return {Path(number / 10), (1 << number / 2 % 5) / 2, number % 2 ? 8 : 4};
  }
};

}  // namespace fastops::fuse
