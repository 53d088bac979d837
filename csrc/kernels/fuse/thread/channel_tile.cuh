// Which elements and channels a thread of the channels kernel has. See plan/channel_blocks.h.
#pragma once

#include "kernels/core/indexer.cuh"
#include "kernels/fuse/plan/channel_blocks.h"
#include "kernels/fuse/thread/channel_bounds.cuh"
#include "kernels/fuse/thread/tile.cuh"

namespace fastops::fuse {

// What a block has of the piece.
struct BlockPlace {
  int first_slab, first_column, split;
};

// One column of one of a block's slabs.
struct Column {
  int slab_in_block, in_strip;
};

// The channel of a column.
struct Channel {
  bool exists;
  int number;  // Along all axes but the run.
  int copy;    // Among the columns and splits that have the same number.
};

struct ChannelGeometry : VectorSpacing {
  ChannelGeometry(const ChannelBlocks& blocks, int vec_size)
      : VectorSpacing(vec_size,
                      std::min(int64_t{blocks.rows} * blocks.row_length, kMaxChannelsExtent)),
        strips(blocks.strips),
        splits(blocks.splits),
        lanes(blocks.lanes),
        threads_per_slab(blocks.rows * blocks.lanes),
        inner(blocks.inner),
        columns_per_channel(blocks.columns_per_channel),
        channels_per_strip(blocks.channels_per_strip(vec_size)),
        slabs_per_block(blocks.slabs_per_block),
        slab_count(blocks.slab_count),
        slab_length(blocks.slab_length),
        row_length(blocks.row_length),
        repeats(blocks.repeats),
        iterations(blocks.iterations),
        last_block(blocks.count() - 1),
        descends(blocks.descends),
        vec_bits(std::bit_width<unsigned>(vec_size) - 1),
        iteration_length(kChannelElements / vec_size * step),
        iteration_stride(blocks.iteration_stride(vec_size)) {}

  FASTOPS_DEVICE BlockPlace place_of(int block) const {
    const auto [rest, strip] = strips.divmod(descends ? last_block - block : block);
    const auto [group, split] = splits.divmod(rest);
    return {group * slabs_per_block, strip * lanes.value() * vec_size, split};
  }

  // Of the block's first channel, in earlier strips.
  FASTOPS_DEVICE int columns_before(const BlockPlace& block) const {
    return columns_per_channel.divmod(block.first_column).remainder;
  }

  FASTOPS_DEVICE int iterations_before_last(const BlockPlace& block) const {
    return splits.divmod(iterations - 1 - block.split).quotient;
  }

  FASTOPS_DEVICE bool has(const BlockPlace& block, Column column) const {
    return column.slab_in_block < slabs_per_block && column.in_strip < lanes.value() * vec_size &&
           block.first_slab + column.slab_in_block < slab_count &&
           block.first_column + column.in_strip < at_most(row_length, slab_length);
  }

  FASTOPS_DEVICE Channel channel_of(const BlockPlace& block, Column column) const {
    const auto [repeat, in_inner] = inner.divmod(block.first_column + column.in_strip);
    return {has(block, column),
            (block.first_slab + column.slab_in_block) * inner.value() + in_inner,
            block.split * repeats + repeat};
  }

  Divisor strips, splits, lanes, threads_per_slab, inner, columns_per_channel, channels_per_strip;
  int slabs_per_block, slab_count, slab_length, row_length, repeats, iterations, last_block;
  bool descends;
  int vec_bits;
  int iteration_length, iteration_stride;
};

class ChannelTile {
 public:
  // A slab may end inside a vector, as a row may.
  static constexpr bool kHasRows = true, kHasChannels = true;

  // For the block's first iteration.
  FASTOPS_DEVICE ChannelTile(const ChannelGeometry& geometry, const BlockPlace& block)
      : g_(geometry) {
    const auto [slab, in_slab] = g_.threads_per_slab.divmod(fresh_thread_index());
    const auto [row, lane] = g_.lanes.divmod(in_slab);
    const Column column{slab, lane * g_.vec_size};
    const bool has_work = g_.has(block, column);
    const int skipped = g_.descends ? g_.iterations_before_last(block) : 0;
    const int64_t in_iteration =
        int64_t{row} * g_.row_length + block.first_column + column.in_strip;
    const int start = (block.split + skipped * g_.splits.value()) * g_.iteration_length;
    // A thread with no work stays past the end of the first slab, whichever way it goes.
    const bool is_inside = has_work && in_iteration < g_.slab_length;
    const int offset = start + (is_inside ? in_iteration : g_.slab_length);
    left_ = g_.slab_length - offset;
    first_ = (is_inside ? block.first_slab + slab : 0) * g_.slab_length + offset;
    lane_in_block_ = has_work ? slab * g_.lanes.value() + lane : 0;
  }

  FASTOPS_DEVICE void advance() { first_ += g_.iteration_stride, left_ -= g_.iteration_stride; }

  template <int N>
  FASTOPS_DEVICE Share share() const {
    return {optimization_barrier(first_), optimization_barrier(left_)};
  }

  template <int N>
  FASTOPS_DEVICE int distance(int vector) const {
    return vector * optimization_barrier(g_.step);
  }

  FASTOPS_DEVICE bool is_edge() const { return false; }
  FASTOPS_DEVICE int row_length() const { return g_.slab_length; }
  FASTOPS_DEVICE int within_piece(int number) const {
    return at_most(number, g_.slab_count * g_.slab_length - 1);
  }
  FASTOPS_DEVICE ChannelBounds bounds() const { return {g_, left_}; }

  // Threads for which this is equal have the same channels.
  FASTOPS_DEVICE int lane_in_block() const { return lane_in_block_; }

 private:
  const ChannelGeometry& g_;
  int first_, left_, lane_in_block_;
};

}  // namespace fastops::fuse
