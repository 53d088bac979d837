// How the channels kernel divides a piece among its threads.
//
// It loops over one run of axes along which the channel stays the same: the pixels of channels_last
// images, or in the default layout the pixels, the batch or both. With all faster axes, that run
// makes a slab. Seen as a matrix whose rows are whole vectors, a slab has one channel in each
// column. With three channels and vectors of eight:
//
//           |    lane 0     |    lane 1     |    lane 2     |
//   row 0    r g b r g b r g b r g b r g b r g b r g b r g b     a thread's first vector
//   row 1    r g b r g b r g b r g b r g b r g b r g b r g b     another thread's
//    ...
//
// A block takes a strip of the columns, or several slabs if those are narrow, and goes down it. So
// a thread has the same channels in all of its vectors, and the block computes their values once.
// To fill the GPU, several blocks may take a strip's iterations in turn. Each of those is a split.
#pragma once

#include "kernels/core/piece_size.h"
#include "kernels/fuse/plan/channel_memory.h"

namespace fastops::fuse {

// A thread's last vector may start four slabs past its first, which must still fit in an int.
constexpr int64_t kMaxChannelsExtent = kMaxExtent / 4;

struct ChannelBlocks {
  ChannelMemory memory;

  int first_axis, end_axis;  // Of the run.
  int inner;                 // The elements of all faster axes.
  int slab_length, slab_count;
  int row_length;           // A multiple of `inner`, unless the slab has only one row.
  int columns_per_channel;  // Side by side, as the pixels of a map are when the run is the batch.

  int slabs_per_block, rows, lanes;  // A block's threads, of which a few may be left over.
  int strips, splits;
  int iterations;  // Of all splits together.
  // How many columns of a row have partial sums for one place in `inner`. With a single strip, the
  // block adds those itself.
  int repeats;

  // What the previous kernel read or wrote last is still in the L2, so a kernel starts from the
  // end. One with sums does not, since the next reads the same tensors.
  bool descends;

  bool loops_over(int axis) const { return first_axis <= axis && axis < end_axis; }
  int channels_per_strip(int vec_size) const {
    const int most_before = strips == 1 ? 0 : columns_per_channel - 1;
    return ceil_div(most_before + lanes * vec_size, columns_per_channel);
  }
  int blocks_per_split() const { return ceil_div(slab_count, slabs_per_block) * strips; }
  int64_t count() const { return int64_t{blocks_per_split()} * splits; }

  // From one of a block's iterations to its next.
  int iteration_stride(int vec_size) const {
    const int64_t length = int64_t{rows} * row_length * kChannelElements / vec_size;
    return (descends ? -1 : 1) * std::min(splits * length, kMaxChannelsExtent);
  }
};

}  // namespace fastops::fuse
