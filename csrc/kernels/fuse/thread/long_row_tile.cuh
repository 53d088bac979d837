// Which elements a thread has as its warp goes along a long row.
//
// The tiles start where the row's first aligned vector does, and end with its last. What lies
// outside them is one more tile, in which the first two lanes have less than a vector each:
//
//   | head |  tile 0  |  tile 1  |  tile 2  | tile 3 | tail |
//    lane 0   warp 0     warp 1     warp 0    warp 1  lane 1      with two warps to a row
//
// So a row of any length, at any address, moves in aligned vectors.
#pragma once

#include "kernels/fuse/thread/addressing.cuh"
#include "kernels/fuse/thread/row_tile.cuh"

namespace fastops::fuse {

struct Plan;

struct LongRowGeometry : RowGeometry {
  LongRowGeometry(int numel, const Plan& plan);

  int warps;  // Of a row.
  int edge_tile, tile_count;
  int misalignment;
  Addressing aligned;
};

template <int E>
class LongRowTile : public TileInRow<LongRowGeometry> {
 public:
  static constexpr int kNoTile = -1;  // For the parts of a program that work on the row's scalars.

  FASTOPS_DEVICE LongRowTile(const LongRowGeometry& geometry, unsigned block)
      : TileInRow(geometry), block_(block) {}

  // A warp must take all of its tiles, in turn.
  FASTOPS_DEVICE void go_to(int tile) {
    tile_ = tile;
    if (tile >= g_.warps && !is_edge()) {
      first_ += g_.segment_length;
      left_ -= g_.segment_length;
      return;
    }
    const int row = segment(), length = row < g_.row_group_count ? g_.row_length.value() : 0;
    int offsets[] = {row * length};
    g_.aligned.find(offsets);
    const int head = at_most(-(offsets[0] + g_.misalignment) & (g_.spacing().vec_size - 1), length);
    const int tail = (length - head) & (g_.spacing().vec_size - 1),
              lane = fresh_thread_index() % kWarpSize;
    int column = head + tile * kWarpSize * E + lane * g_.spacing().vec_size;
    left_ = tile == kNoTile ? length : length - tail - column;
    if (is_edge()) {
      column = lane == 0 ? 0 : length - tail;
      left_ = lane == 0 ? head : lane == 1 ? tail : 0;
    }
    first_ = row * length + at_least(column, 0);
  }

  template <int N>
  FASTOPS_DEVICE int distance(int vector) const {
    return vector * kWarpSize * N;
  }

  FASTOPS_DEVICE bool is_edge() const {
    constexpr bool kMayHaveEdges = !kIsSpecialized || kSpecialization.has_edges;
    return kMayHaveEdges && tile_ == g_.edge_tile;
  }

  // The calling thread's row, which is one segment.
  FASTOPS_DEVICE int segment() const {
    return block_ * g_.row_groups_per_block + g_.row_group.place().quotient;
  }

 private:
  const unsigned block_;
  int tile_ = 0;
};

}  // namespace fastops::fuse
