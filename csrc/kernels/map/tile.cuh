// Used when the first input is contiguous along another axis than the output: transposes and
// changes of memory format, down to a few channels.
//
// A block copies rows of that input to shared memory, then each thread gathers one aligned vector
// of the output from a column. Misaligned rows are shifted on the way in. Misaligned runs of the
// output start early, in a halo of extra rows, so that only their two ends are partial.
#pragma once

#include "kernels/map/chunk.cuh"

namespace fastops::map {

template <typename Op>
struct TileParams {
  Operands<Op> operands;
  Tile tile;
  int tiles;
  int read_size;  // Of the whole axes.
  int write_size;
  int read_step;  // The staged input's stride along the read axis.
  int chunks;     // Per tile.
  Divisor inner_tiles;
  Divisor outer_tiles;
  Divisor row_vectors;    // Per staged row; all of them if the rows are packed.
  Divisor group_vectors;  // Per padded group of rows.
  Divisor run_chunks;     // Per segment, or per packed run.
  Divisor wrap;           // The tile's columns, or its rows if the writes are packed.
  int write_step[kOperands<Op>];
  Indexer<int, 1, kMaxAxisRank> row_offset;
  Indexer<int, kOperands<Op>, kMaxAxisRank> column_offsets;
  Indexer<int, kOperands<Op>> batch_offsets;
};

// One block's tile. Row 0 is the first of the halo.
template <typename Op>
class StagedTile {
  using T = Input<Op, 0>;
  static constexpr int kStagedLanes = kLanesOf<T>;
  static constexpr int N = kLanes<Op>;

 public:
  FASTOPS_DEVICE StagedTile(const TileParams<Op>& params, int index) : p(params) {
    const DivMod inner = p.inner_tiles.divmod(index);
    const DivMod outer = p.outer_tiles.divmod(inner.quotient);
    batch_ = p.batch_offsets(outer.quotient);
    first_column_ = (p.tile.read_first ? inner : outer).remainder * p.tile.columns;
    columns_ = at_most(p.tile.columns, p.read_size - first_column_);
    first_row_ = (p.tile.read_first ? outer : inner).remainder * p.tile.rows - p.tile.halo;
  }

  FASTOPS_DEVICE void stage() const {
    const Span<T, int> span = p.operands.template input<0>();
    const int rows = at_most(p.tile.rows + p.tile.halo, p.write_size - first_row_);
    const int vectors = (rows * p.tile.pitch + kStagedLanes - 1) / kStagedLanes;
    const int run = p.tile.packed_read ? rows * p.tile.pitch : (columns_ - 1) * p.read_step + 1;
    const int origin = batch_.of[kStaged] + first_column_ * p.read_step +
                       (p.tile.packed_read ? first_row_ * p.tile.pitch : 0);
    const int first_run = p.tile.packed_read ? 0 : first_row_;
    // Finds staged vector v in the input, unless the tile has no use for it.
    const auto locate = [&](int v, int& offset) {
      const DivMod at = p.row_vectors.divmod(v);
      const int row = first_run + at.quotient, start = at.remainder * kStagedLanes;
      offset = p.row_offset(at_least(row, 0), {{origin + start}}).of[0];
      return row >= 0 && start < run;
    };

    if (p.tile.read_aligned) {
#pragma unroll 1
      for (int v = threadIdx.x, offset; v < vectors; v += blockDim.x) {
        if (locate(v, offset)) span.stage(vector_slot(v), offset);
      }
    } else {
      constexpr int kInFlight = 2;
#pragma unroll 1
      for (int first = threadIdx.x; first < vectors; first += kInFlight * blockDim.x) {
        Window windows[kInFlight];
#pragma unroll
        for (int u = 0, v = first, offset; u < kInFlight; ++u, v += blockDim.x) {
          if (v < vectors && locate(v, offset))
            windows[u].template load_within<kStagedLanes>(span, offset);
        }
#pragma unroll
        for (int u = 0, v = first; u < kInFlight; ++u, v += blockDim.x) {
          if (v < vectors)
            windows[u].template extract<T, kStagedLanes>().store_shared(vector_slot(v));
        }
      }
    }
    finish_staging();
  }

  // Each column is part of a run of the output.
  FASTOPS_DEVICE void write_columns() const {
#pragma unroll 1
    for (int c = threadIdx.x; c < p.chunks; c += blockDim.x) {
      const DivMod in_segment = p.run_chunks.divmod(c);
      const auto [segment, column] = p.wrap.divmod(in_segment.quotient);
      if (column >= columns_) continue;
      const OperandOffsets<Op> origin = p.column_offsets(first_column_ + column, batch_);
      int row = (segment * p.run_chunks.value() + in_segment.remainder) * N;
      if (p.tile.halo)
        row += p.tile.halo -
               (misalignment<2 * kVectorBytes>(p.operands.out + origin.of[0]) & (p.tile.halo - 1));
      Chunk<Op> chunk;
      chunk.clip(first_row_ + row, p.write_size);
      if (!chunk.lanes) continue;

      const T* top = shared_memory<T>() + column * p.read_step;
      if (p.tile.halo) {
        chunk.template gather<0>([&](int lane) { return top[row_start(row + lane)]; });
      } else {
        top += row_start(row);
        chunk.template gather<0>([&](int lane) { return top[lane * p.tile.pitch]; });
      }
      finish(chunk, origin, first_row_ + row);
    }
  }

  // Columns one period apart follow each other in the output, as one run.
  FASTOPS_DEVICE void write_packed() const {
    const int rows = p.write_size, period = p.tile.packed_write_period;
    const int length = columns_ / period * rows, next_column = period * p.read_step;
#pragma unroll 1
    for (int c = threadIdx.x; c < p.chunks; c += blockDim.x) {
      const auto [phase, in_run] = p.run_chunks.divmod(c);
      const OperandOffsets<Op> origin = p.column_offsets(first_column_ + phase, batch_);
      const int start = in_run * N - misalignment<N>(p.operands.out + origin.of[0]);
      Chunk<Op> chunk;
      chunk.clip(start, length);
      if (!chunk.lanes) continue;

      const T* top = shared_memory<T>() + phase * p.read_step;
      if (start < 0) {
        chunk.template gather<0>([&](int lane) {
          const DivMod at = p.wrap.divmod(at_least(start + lane, 0));
          return top[row_start(at.remainder) + at.quotient * next_column];
        });
      } else {
        const DivMod at = p.wrap.divmod(start);
        int row = at.remainder;
        top += at.quotient * next_column;
        chunk.template gather<0>([&](int) {
          const T value = top[row_start(row)];
          if (++row == rows) row = 0, top += next_column;
          return value;
        });
      }
      finish(chunk, origin, start);
    }
  }

 private:
  // A group has as many rows as a vector has elements, and so as many vectors as a row has.
  FASTOPS_DEVICE T* vector_slot(int v) const {
    return shared_memory<T>() + (v + p.group_vectors.divmod(v).quotient) * kStagedLanes;
  }

  FASTOPS_DEVICE int row_start(int row) const {
    return row * p.tile.pitch + (row & (p.tile.padded ? -kStagedLanes : 0));
  }

  FASTOPS_DEVICE void finish(Chunk<Op>& chunk, const OperandOffsets<Op>& origin, int start) const {
    chunk.place(p.operands, origin.of[0] + start, origin.of[kOperands<Op> - 1] + start);
    for_each_input<Op>([&](auto index) {
      constexpr int I = decltype(index)::value;
      const int step = p.write_step[I + 1];
      if constexpr (I > 0)
        chunk.template fetch<I>(p.operands, origin.of[I + 1] + start * step, step);
    });
    chunk.finish(p.operands);
  }

  const TileParams<Op>& p;
  OperandOffsets<Op> batch_;
  int first_column_, columns_;
  int first_row_;
};

template <typename Op>
__global__ void __launch_bounds__(kMaxTileThreads)
    map_tile(const __grid_constant__ TileParams<Op> p) {
#pragma unroll 1
  for (int index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    if (index != blockIdx.x) sync_block();
    const StagedTile<Op> tile(p, index);
    tile.stage();
    p.tile.packed_write_period ? tile.write_packed() : tile.write_columns();
  }
}

template <typename Op>
Status launch_tile(const Op& op, const Call& call) {
  constexpr int N = kLanes<Op>;
  const Tile& tile = call.plan.tile;
  const Layout& layout = call.problem.layout;
  const Layout write = layout.select(tile.write_dims);
  Layout read = layout.select(tile.read_dims);
  read.simplify(kStaged);

  TileParams<Op> p{{op, call}, tile};
  p.tiles = call.plan.grid.tiles;
  p.read_size = read.numel();
  p.write_size = write.numel();
  p.read_step = read[0].stride[kStaged];
  p.inner_tiles = Divisor(ceil_div(p.write_size + std::max(tile.halo - 1, 0), tile.rows));
  p.outer_tiles = Divisor(ceil_div(p.read_size, tile.columns));
  if (tile.read_first) std::swap(p.inner_tiles, p.outer_tiles);
  p.row_vectors = Divisor(tile.packed_read ? kMaxExtent : tile.pitch / kLanesOf<Input<Op, 0>>);
  p.group_vectors = Divisor(tile.padded ? tile.pitch : kMaxExtent);
  if (const int period = tile.packed_write_period) {
    const int run_chunks = ceil_div(tile.columns / period * tile.rows + N - 1, N);
    p.chunks = period * run_chunks;
    p.run_chunks = Divisor(run_chunks);
    p.wrap = Divisor(tile.rows);
  } else {
    p.chunks = tile.columns * tile.rows / N;
    p.run_chunks = Divisor(tile.segment);
    p.wrap = Divisor(tile.columns);
  }
  std::copy_n(layout[0].stride, kOperands<Op>, p.write_step);
  p.row_offset = decltype(p.row_offset)(write, kStaged);
  p.column_offsets = decltype(p.column_offsets)(read);
  p.batch_offsets = decltype(p.batch_offsets)(layout.select(~(tile.read_dims | tile.write_dims)));
  return launch(map_tile<Op>, call.plan.grid, call.queue, p);
}

}  // namespace fastops::map
