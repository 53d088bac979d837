// Used when the first input is contiguous along another axis than the output: transposes and
// changes of memory format, down to a few channels.
//
// A block copies rows of that input to shared memory as the aligned vectors that cover them, then
// each thread gathers one aligned vector of the output from a column of the tile. Misaligned input
// rows sit shifted in shared memory; misaligned output rows start early, in a halo of extra rows.
#pragma once

#include "kernels/map/chunk.cuh"

namespace fastops::map {

// The operands' offsets are followed by that of the mask, which is laid out as a dense output.
template <typename Op>
constexpr int kTileOffsets = kInputs<Op> + 1 + (kIs<Op, WritesMask> || kIs<Op, ReadsMask>);

template <typename Op>
struct TileParams {
  Operands<Op> operands;
  Tile tile;
  uint32_t tiles;
  int read_size;  // Of the whole axes.
  int write_size;
  int read_step;  // The staged input's stride along the read axis.
  Divisor write_tiles;
  Divisor read_tiles;
  Divisor row_vectors;    // Per staged row.
  Divisor group_vectors;  // Per group of as many rows as a vector has elements.
  Divisor columns;        // tile.read_size, or tile.write_size if the writes are packed.
  int64_t write_step[kTileOffsets<Op>];
  Indexer<1, kMaxAxisRank> staged_row_offset;
  Indexer<kTileOffsets<Op>, kMaxAxisRank> column_offsets;
  Indexer<kTileOffsets<Op>> batch_offsets;
};

// One block's tile of the first input. Rows run along the read axis; row 0 is the first of the
// halo.
template <typename Op>
class StagedTile {
  using T = Input<Op, 0>;
  static constexpr int kStagedLanes = kLanesOf<T>;
  static constexpr int N = kLanes<Op>;

 public:
  FASTOPS_DEVICE StagedTile(const TileParams<Op>& params, uint32_t index) : p(params) {
    const DivMod write = p.write_tiles.divmod(index);
    const DivMod read = p.read_tiles.divmod(write.quotient);
    batch_ = p.batch_offsets(read.quotient);
    first_column_ = read.remainder * p.tile.read_size;
    columns_ = at_most(p.tile.read_size, p.read_size - first_column_);
    first_written_ = write.remainder * p.tile.write_size;
    first_row_ = first_written_ - p.tile.halo;
    source_ = p.operands.template input<0>().begin + batch_.of[kStaged] +
              int64_t{first_column_} * p.read_step;
    shift_ = misalignment<kStagedLanes>(source_ + first_row_ * p.write_step[kStaged]);
  }

  FASTOPS_DEVICE void stage() const {
    const Span<T> span = p.operands.template input<0>();
    const int rows = at_most(p.tile.write_size + p.tile.halo, p.write_size - first_row_);
    const int row_length = (columns_ - 1) * p.read_step + 1;
    if (p.tile.packed_read) {
      const T* from = source_ + int64_t{first_row_} * p.tile.pitch - shift_;
      const int length = shift_ + (rows - 1) * p.tile.pitch + row_length;
      for (int v = threadIdx.x; v * kStagedLanes < length; v += kTileThreads) {
        span.stage(vector_slot(v), from + v * kStagedLanes);
      }
    } else {
      for (int v = threadIdx.x; v < rows * static_cast<int>(p.row_vectors.value());
           v += kTileThreads) {
        const DivMod at = p.row_vectors.divmod(v);
        const int row = first_row_ + at.quotient;
        if (row < 0) continue;
        const T* from = source_ + p.staged_row_offset(row).of[0];
        const int start = at.remainder * kStagedLanes - misalignment<kStagedLanes>(from);
        if (start < row_length) span.stage(vector_slot(v), from + start);
      }
    }
    finish_staging();
  }

  // Each column of the tile is part of a row of the output. A warp takes a segment of four.
  FASTOPS_DEVICE void write_rows() const {
    const int chunks = p.tile.read_size * (p.tile.write_size / N);
    for (int c = threadIdx.x; c < chunks; c += kTileThreads) {
      const DivMod at = p.columns.divmod(c / kSegmentChunks);
      const int column = at.remainder;
      if (column >= columns_) continue;
      const auto origin = p.column_offsets(first_column_ + column, batch_);
      const int start = first_written_ + (at.quotient * kSegmentChunks + c % kSegmentChunks) * N -
                        misalignment<N>(p.operands.out + origin.of[0]);
      Chunk<Op> chunk;
      chunk.clip(start, p.write_size);
      if (!chunk.exists()) continue;

      const int row = start - first_row_;
      if (p.tile.halo || p.tile.row_drift || chunk.last < N) {
        chunk.template gather<0>([&](int lane) { return *element(row + lane, column); });
      } else {
        const T* top = element(row, column);
        chunk.template gather<0>([&](int lane) { return top[lane * p.tile.pitch]; });
      }
      finish(chunk, origin, start);
    }
  }

  // The tile's columns follow each other in the output, as one run.
  FASTOPS_DEVICE void write_packed() const {
    const auto origin = p.column_offsets(first_column_, batch_);
    const int head = misalignment<N>(p.operands.out + origin.of[0]);
    const int rows = p.write_size;
    const int length = columns_ * rows;
    for (int start = threadIdx.x * N - head; start < length; start += kTileThreads * N) {
      Chunk<Op> chunk;
      chunk.clip(start, length);
      const DivMod at = p.columns.divmod(start + chunk.first);
      int row = at.remainder, column = at.quotient;
      if (rows <= kStagedLanes && !p.tile.row_drift) {
        const T* next = element(row, column);
        const int to_next_column = p.read_step - (rows - 1) * p.tile.pitch;
        chunk.template gather<0>([&](int) {
          const T value = *next;
          const bool wraps = ++row == rows;
          next += wraps ? to_next_column : p.tile.pitch;
          row = wraps ? 0 : row;
          return value;
        });
      } else {
        chunk.template gather<0>([&](int) {
          const T value = *element(row, column);
          if (++row == rows) row = 0, ++column;
          return value;
        });
      }
      finish(chunk, origin, start);
    }
  }

 private:
  FASTOPS_DEVICE T* vector_slot(int v) const {
    const int padding = p.tile.padded ? p.group_vectors.divmod(v).quotient : 0;
    return shared_memory<T>() + (v + padding) * kStagedLanes;
  }

  FASTOPS_DEVICE const T* element(int row, int column) const {
    const int padding = row & (p.tile.padded ? -kStagedLanes : 0);
    const int shift = (shift_ + row * p.tile.row_drift) & (kStagedLanes - 1);
    return shared_memory<T>() + (row * p.tile.pitch + padding + shift + column * p.read_step);
  }

  FASTOPS_DEVICE void finish(Chunk<Op>& chunk, const Offsets<kTileOffsets<Op>>& origin,
                             int start) const {
    chunk.offset = origin.of[0] + start;
    chunk.position = origin.of[kTileOffsets<Op> - 1] + start;
    for_each_input<Op>([&](auto index) {
      constexpr int I = decltype(index)::value;
      const int64_t step = p.write_step[I + 1];
      if constexpr (I > 0)
        chunk.template fetch<I>(p.operands, origin.of[I + 1] + start * step, step);
    });
    chunk.fetch_mask(p.operands);
    chunk.finish(p.operands);
  }

  const TileParams<Op>& p;
  Offsets<kTileOffsets<Op>> batch_;
  const T* source_;
  int first_column_, columns_;
  int first_written_, first_row_;
  int shift_;  // Misalignment of row 0.
};

template <typename Op>
__global__ void __launch_bounds__(kTileThreads) map_tile(const __grid_constant__ TileParams<Op> p) {
  for (uint32_t index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    if (index != blockIdx.x) sync_block();
    const StagedTile<Op> tile(p, index);
    tile.stage();
    p.tile.packed_write ? tile.write_packed() : tile.write_rows();
  }
}

template <typename Op>
Status launch_tile(const Op& op, const Call& call) {
  const Tile& tile = call.plan.tile;
  Layout layout = call.problem.layout;
  if constexpr (kTileOffsets<Op> > kInputs<Op> + 1) {
    int64_t position = 1;
    for (int d = 0; d < layout.rank(); position *= layout[d++].size) {
      layout[d].stride[kTileOffsets<Op> - 1] = position;
    }
  }
  Layout read = layout.select(tile.read_dims);
  std::sort(&read[0], &read[0] + read.rank(),
            [](const Dim& a, const Dim& b) { return a.stride[kStaged] < b.stride[kStaged]; });
  const Layout write = layout.select(tile.write_dims);

  TileParams<Op> p{{op, call}, tile};
  p.tiles = call.plan.grid.tiles;
  p.read_size = read.numel();
  p.write_size = write.numel();
  p.read_step = read[0].stride[kStaged];
  p.write_tiles = Divisor(ceil_div(p.write_size + std::max(tile.halo - 1, 0), tile.write_size));
  p.read_tiles = Divisor(ceil_div(p.read_size, tile.read_size));
  p.row_vectors = Divisor(tile.pitch * call.problem.width[kStaged] / kVectorBytes);
  p.group_vectors = Divisor(tile.pitch);
  p.columns = Divisor(tile.packed_write ? tile.write_size : tile.read_size);
  std::copy_n(layout[0].stride, kTileOffsets<Op>, p.write_step);
  p.staged_row_offset = decltype(p.staged_row_offset)(write, kStaged);
  p.column_offsets = decltype(p.column_offsets)(read);
  p.batch_offsets = decltype(p.batch_offsets)(layout.select(~(tile.read_dims | tile.write_dims)));
  return launch(map_tile<Op>, call.plan.grid, call.queue, p);
}

}  // namespace fastops::map
