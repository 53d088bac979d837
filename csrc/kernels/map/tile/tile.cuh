// Used when an input is contiguous along another axis than the output: transposes and
// changes of memory format, down to a few channels.
//
// A block copies rows of that input to shared memory. Then each thread gathers a vector of the
// output from a column, so that both the reads and the writes are whole, aligned vectors.
//
// A worked example: `x.t().contiguous()`, for a float32 x of 1001 x 1003. A vector has 4 elements,
// and a DRAM sector 8. The plan is a tile of 64 rows by 64 columns, with a halo of 8 more rows.
//
//                the read axis: the input is contiguous -->
//              |<--------- pitch: 67 elements --------->|
//              +----------------------------------------+  --
//   the write  |      .                                 |   halo: the last 8 rows of the tile
//   axis: the  |      #   <- skew: here row 5           |   before, staged again
//   output is  |      #                                 |  --
//   contiguous |      #   one vector of the output:     |
//       |      |      #   4 rows of a column            |   64 rows
//       v      |      :                                 |
//              |      #   <- the column ends as early   |
//              |      .      as it began                |
//              +----------------------------------------+  --
//
// Halo and skew. A column is part of a row of the output, which starts at element 1001 * column.
// For column 3 that is 3 past a sector. Cut at the tile's edge, every run would begin and end with
// part of a sector. So each column is cut where its own sectors begin: this one 3 rows early, at
// row 5 of the halo. That row is its skew. Only the two ends of the whole axis stay partial.
//
// Drift and overhang. Rows of the input are 1003 apart, which is 3 more than whole vectors. A pitch
// of 67 is also 3 more, so each staged row is misaligned exactly as its source is, and aligned
// vectors can be copied straight from global to shared memory. A row's first vector then starts up
// to 3 elements before the row: the overhang.
//
// Period. With few channels an axis is too short for a run of its own. From NCHW to NHWC with 3
// channels, a tile has 3 rows, and its columns follow each other in the output:
//
//   R0 R1 R2 R3 ...
//   G0 G1 G2 G3 ...   -->   | R0 G0 B0 R1 | G1 B1 R2 G2 | B2 R3 G3 B3 | ...
//   B0 B1 B2 B3 ...
//
// They are written "packed", as one run. The period is how far apart such columns are: 1 here, and
// more if the read axis starts with a dimension that the output puts elsewhere. Going the other
// way, it is the short rows that are read packed.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/core/piece_size.h"
#include "kernels/map/staged.cuh"

namespace fastops::map {

template <typename Functor>
struct TileParams {
  using Offset = OffsetOf<Functor>;

  Operands<Functor> operands;
  StagedInput<Functor> staged;
  TilePlan tile;
  int tiles;
  int read_size;  // Of the whole axes.
  int write_size;
  int read_step;                      // The staged input's stride along the read axis,
  Offset row_step;                    // and along the write axis's first dimension.
  Divisor first_tiles, second_tiles;  // Along the axes, in the order that blocks take them.

  // Staging: threads along a row, and rows at a time.
  Divisor row_threads;
  int rows_at_once;
  bool stays_inside;  // No aligned vector that is staged reaches outside the input.

  Divisor group_vectors;  // Per padded group of packed rows.

  // Writing columns: threads along a segment, then across the columns, and segments at a time.
  Divisor segment_threads;
  Divisor column_threads;
  int segments_at_once;

  // Writing packed runs: threads along a run, runs at a time, and how far a thread moves on in the
  // tile.
  Divisor run_threads;
  int runs_at_once;
  int packed_step;
  Divisor packed_rows, period;

  Indexer<Offset, 1, kMaxAxisRank> row_offset;
  Indexer<Offset, kOperands<Functor>, kMaxAxisRank> column_offsets;
  Indexer<Offset, kOperands<Functor>> batch_offsets;
};

// One block's tile. Row 0 is the first of the halo.
template <typename Functor>
class StagedTile {
  using T = Input<Functor, 0>;
  using Offset = OffsetOf<Functor>;
  static constexpr int kStagedVecSize = kVecSizeOf<T>;
  static constexpr int N = kVecSize<Functor>;
  using Staged = Vec<T, N>;

 public:
  FASTOPS_DEVICE StagedTile(const TileParams<Functor>& params, int index) : p(params) {
    const DivMod first = p.first_tiles.divmod(index);
    const DivMod second = p.second_tiles.divmod(first.quotient);
    batch_ = p.batch_offsets(second.quotient);
    first_column_ = (p.tile.reads_first ? first : second).remainder * p.tile.columns;
    columns_ = at_most(p.tile.columns, p.read_size - first_column_);
    first_row_ = (p.tile.reads_first ? second : first).remainder * p.tile.rows - p.tile.halo;
    origin_ = p.staged.pick(batch_.of) + Offset{first_column_} * p.read_step;
    const T* corner = p.staged.source.data + (origin_ + first_row_ * p.row_step);
    shift_ = p.tile.staging == Staging::kDrifting ? misalignment<kStagedVecSize>(corner) : 0;
  }

  template <bool kPackedWrite>
  FASTOPS_DEVICE void stage() const {
    const int rows = at_most(p.tile.rows + p.tile.halo, p.write_size - first_row_);
    if (!kPackedWrite && p.tile.packed_read) {
      // A group has as many rows as a vector has elements, and so as many vectors as a row has.
      const Offset start = origin_ + Offset{first_row_} * p.tile.pitch;
      const int vectors = (shift_ + rows * p.tile.pitch + kStagedVecSize - 1) / kStagedVecSize;
      stage_vectors(
          threadIdx.x, vectors, blockDim.x, kStagedVecSize,
          [&](int v) { return start + v * kStagedVecSize; },
          [&](int v) { return (v + p.group_vectors.divmod(v).quotient) * kStagedVecSize; });
    } else {
      const DivMod thread = p.row_threads.divmod(threadIdx.x);
      const int first = at_least(-first_row_, 0) + thread.quotient;
      const int end = thread.quotient < p.rows_at_once ? rows : 0;
      const int length = (columns_ - 1) * p.read_step + 1;
#pragma unroll 1
      for (int at = thread.remainder * kStagedVecSize; at < length + p.tile.overhang;
           at += p.row_threads.value() * kStagedVecSize) {
        const auto slot = [&](int row) { return row_start(row) + at; };
        if (p.row_offset.is_linear()) {
          const Offset stride = p.row_offset.linear_stride();
          const Offset start = origin_ + at + first_row_ * stride;
          stage_vectors(
              first, end, p.rows_at_once, length - at,
              [&](int row) { return start + row * stride; }, slot);
        } else {
          stage_vectors(
              first, end, p.rows_at_once, length - at,
              [&](int row) { return p.row_offset(first_row_ + row, {{origin_ + at}}).of[0]; },
              slot);
        }
      }
    }
    if constexpr (kInputs<Functor> > 1) prefetch_other_inputs(rows);
    finish_staging();
  }

  // Each column is part of a run of the output.
  FASTOPS_DEVICE void write_columns() const {
    const auto [others, in_segment] = p.segment_threads.divmod(threadIdx.x);
    const auto [first_segment, first_column] = p.column_threads.divmod(others);
    if (first_segment >= p.segments_at_once) return;
    const int segment_rows = p.segment_threads.value() * N;
    const int own_row = first_segment * segment_rows + in_segment * N;
    PositionOf<Functor> position;
#pragma unroll 1
    for (int column = first_column; column < columns_; column += p.column_threads.value()) {
      const OperandOffsets<Functor> origin = p.column_offsets(first_column_ + column, batch_);
      const T* top = shared_memory<T>() + shift_ + column * p.read_step;
      int skew = 0;
      if (p.tile.halo) {
        skew = p.tile.halo -
               (misalignment<kMaxHalo>(p.operands.out + origin.of[0]) & (p.tile.halo - 1));
      }
      const int end = at_most(p.tile.rows + skew, p.write_size - first_row_);
#pragma unroll 1
      for (int row = own_row + skew; row < end; row += p.segments_at_once * segment_rows) {
        Chunk<Functor> chunk;
        if (first_row_ + row < 0 || first_row_ + row + N > p.write_size) {
          chunk.clip(first_row_ + row, p.write_size);
          if (!chunk.in_bounds) continue;
        }
        const T* from = top + row_start(row);
        Staged staged;
        if (p.tile.halo && p.tile.padded) {
          // A vector of padding lies before the element that starts the next group.
          const int next_group = kStagedVecSize - (row & (kStagedVecSize - 1));
          staged = Staged::generate([&](int e) {
            if (e > 0 && e == next_group) from += kStagedVecSize;
            return from[e * p.tile.pitch];
          });
        } else {
          staged = Staged::generate([&](int e) { return from[e * p.tile.pitch]; });
        }
        p.staged.finish(p.operands, chunk, staged, position, origin, first_row_ + row);
      }
    }
  }

  // Columns one period apart follow each other in the output, as one run. A thread's vectors are
  // whole columns apart, so it works out only once where in the tile its elements lie.
  FASTOPS_DEVICE void write_packed() const {
    const int rows = p.write_size, period = p.tile.packed_write_period;
    const int length = p.period.divmod(columns_).quotient * rows,
              next_column = period * p.read_step;
    const auto [first_phase, in_run] = p.run_threads.divmod(threadIdx.x);
    if (first_phase >= p.runs_at_once) return;
#pragma unroll 1
    for (int phase = first_phase; phase < period; phase += p.runs_at_once) {
      const OperandOffsets<Functor> origin = p.column_offsets(first_column_ + phase, batch_);
      int start = in_run * N - misalignment<N>(p.operands.out + origin.of[0]);

      // In bytes. Adding N columns keeps the dividend from being negative.
      const DivMod at = p.packed_rows.divmod(start + N * rows);
      int top = shift_ + phase * p.read_step + (at.quotient - N) * next_column, row = at.remainder;
      auto position = packed_position(phase, row);
      int slots[N];
#pragma unroll
      for (int& slot : slots) {
        slot = (top + row_start(row)) * static_cast<int>(sizeof(T));
        if (++row == rows) row = 0, top += next_column;
      }

#pragma unroll 1
      for (int moved = 0; start < length;
           start += p.run_threads.value() * N, moved += p.packed_step) {
        Chunk<Functor> chunk;
        Staged staged;
        const auto gather = [&](auto adjust) {
          staged = Staged::generate([&](int e) {
            return *reinterpret_cast<const T*>(shared_memory<char>() + adjust(slots[e] + moved));
          });
        };
        if (start >= 0 && start + N <= length) {
          gather([](int slot) { return slot; });
        } else {
          // Elements before the run's start read anything that is inside the tile.
          chunk.clip(start, length);
          gather([](int slot) { return at_least(slot, 0); });
        }
        p.staged.finish(p.operands, chunk, staged, position, origin, start);
      }
    }
  }

 private:
  // For a thread whose vectors all start at `row`. Broadcast parameters are constant along a packed
  // run's columns, so the first of the whole axis stand for all.
  FASTOPS_DEVICE auto packed_position(int phase, int row) const {
    if constexpr (compiled_kernels<Functor>().periodic) {
      const int offset = p.column_offsets(phase, batch_).of[0] + row;
      return p.operands.functor.broadcast_params.template look_up<N>(offset,
                                                                     Chunk<Functor>::kAllInBounds);
    } else {
      return PositionOf<Functor>{};
    }
  }

  FASTOPS_DEVICE void prefetch_other_inputs(int rows) const {
    constexpr int kPerLine = kLineBytes / sizeof(T), kThreadsPerColumn = 4;
    const int first = at_least(first_row_, 0), last = first_row_ + rows - 1;
#pragma unroll 1
    for (int column = threadIdx.x / kThreadsPerColumn; column < columns_;
         column += blockDim.x / kThreadsPerColumn) {
      const OperandOffsets<Functor> origin = p.column_offsets(first_column_ + column, batch_);
#pragma unroll 1
      for (int row = first + threadIdx.x % kThreadsPerColumn * kPerLine; row < last + kPerLine;
           row += kThreadsPerColumn * kPerLine) {
        p.staged.prefetch_others(p.operands, origin, at_most(row, last));
      }
    }
  }

  // Copies the vector at `source(i)` of the input to `slot(i)` of the tile, for each i of a range.
  // The row goes on for `wanted` elements from there.
  template <typename Source, typename Slot>
  FASTOPS_DEVICE void stage_vectors(int i, int end, int step, int wanted, Source&& source,
                                    Slot&& slot) const {
    const Span<T, Offset> span = p.staged.source;
    T* staged = shared_memory<T>();
    if (p.stays_inside) {
#pragma unroll 1
      for (; i < end; i += step) {
        start_staging</*kThroughL1=*/true>(staged + slot(i), span.data + source(i));
      }
      return;
    }
    if (p.tile.staging != Staging::kShifted) {
#pragma unroll 1
      for (; i < end; i += step) {
        const Offset offset = source(i);
        const int early = misalignment<kStagedVecSize>(span.data + offset);
        if (wanted + early > 0) span.stage(staged + (shift_ + slot(i) - early), offset - early);
      }
      return;
    }

#pragma unroll 1
    for (; i < end; i += 2 * step) {
      const int last = i + step < end ? i + step : i;
      const Offset offsets[] = {source(i), source(last)};
      if (!span.holds(offsets[0] - kStagedVecSize, 3 * kStagedVecSize) ||
          !span.holds(offsets[1] - kStagedVecSize, 3 * kStagedVecSize)) {
        span.stage_clipped(staged + slot(i), offsets[0]);
        span.stage_clipped(staged + slot(last), offsets[1]);
        continue;
      }
      Window first, second;
      first.load<kStagedVecSize>(span.data + offsets[0]);
      if (last != i) second.load<kStagedVecSize>(span.data + offsets[1]);
      first.extract<T, kStagedVecSize>().store_shared(staged + slot(i));
      if (last != i) second.extract<T, kStagedVecSize>().store_shared(staged + slot(last));
    }
  }

  FASTOPS_DEVICE int row_start(int row) const {
    return row * p.tile.pitch + (row & (p.tile.padded ? -kStagedVecSize : 0));
  }

  const TileParams<Functor>& p;
  OperandOffsets<Functor> batch_;
  int first_column_, columns_;
  int first_row_;
  Offset origin_;  // Of the first column in the staged input.
  int shift_;      // Of the tile in shared memory.
};

// 0 leaves the registers to the compiler, which would spill those of the larger kernels, and of
// those with broadcast parameters.
template <typename Functor>
constexpr int min_tile_blocks(bool packed_write) {
  const bool has_large_inputs = kInputs<Functor> > (kVecSize<Functor> > kMaxScalarVecSize ? 2 : 1);
  const bool is_large =
      packed_write || (kHasBroadcastParams<Functor> && kUsesBits<Functor>) || has_large_inputs;
  const bool is_nearly_large = kInputs<Functor> > 1 || kVecSize<Functor> == 2 ||
                               (kWritesBits<Functor> && kVecSize<Functor> == 8) ||
                               (kHasBroadcastParams<Functor> && kVecSize<Functor> == 16);
  if (!is_large && !(kCountersTakeRegisters && is_nearly_large)) {
    const bool is_medium = kVecSize<Functor> == (kHasBroadcastParams<Functor> ? 8 : 4) &&
                           (kHasBroadcastParams<Functor> || kInputs<Functor> > 1);
    return is_medium ? 6 : 0;
  }
  if (kVecSize<Functor> < 16) return 4;
  return kCountersTakeRegisters && kHasBroadcastParams<Functor> && packed_write ? 2 : 3;
}

// Packed runs take registers, and so blocks per SM, that columns would rather keep.
template <typename Functor, bool kPackedWrite>
__global__ void __launch_bounds__(kMaxTileThreads, min_tile_blocks<Functor>(kPackedWrite))
    map_tile(const __grid_constant__ TileParams<Functor> p) {
#pragma unroll 1
  for (int index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    if (index != blockIdx.x) sync_block();
    const StagedTile<Functor> tile(p, index);
    tile.template stage<kPackedWrite>();
    if constexpr (kPackedWrite) {
      tile.write_packed();
    } else {
      tile.write_columns();
    }
  }
}

template <typename Functor>
Status launch_tile(const TilePlan& tile, const Functor& functor, const Piece& piece) {
  constexpr int N = kVecSize<Functor>;
  const int threads = piece.plan.grid.threads;
  const Layout& layout = piece.problem.layout;
  const Layout write = layout.select(tile.write_dims);
  Layout read = layout.select(tile.read_dims);
  read.simplify(tile.staged);

  TileParams<Functor> p{{functor, piece}, {piece.problem, tile.staged}, tile};
  p.tiles = piece.plan.grid.tiles;
  p.read_size = read.numel();
  p.write_size = write.numel();
  p.read_step = read[0].stride[tile.staged];
  p.row_step = layout[0].stride[tile.staged];
  p.first_tiles = Divisor(tile.reads_first ? tile.read_tiles : tile.write_tiles);
  p.second_tiles = Divisor(tile.reads_first ? tile.write_tiles : tile.read_tiles);

  p.row_threads = Divisor(tile.row_threads);
  p.rows_at_once = threads / tile.row_threads;
  p.stays_inside = tile.staging == Staging::kAligned && !(tile.packed_read && tile.halo) &&
                   p.staged.source.extent % kVecSizeOf<Input<Functor, 0>> == 0;
  p.group_vectors = Divisor(tile.padded ? tile.pitch : kMaxExtent);
  if (const int period = tile.packed_write_period) {
    const int run_threads = tile.write_threads;
    p.run_threads = Divisor(run_threads);
    p.runs_at_once = threads / run_threads;
    p.packed_step = run_threads * N / tile.rows * period * p.read_step * sizeof(Input<Functor, 0>);
    p.packed_rows = Divisor(tile.rows);
    p.period = Divisor(period);
  } else {
    const int column_threads = tile.write_threads;
    p.segment_threads = Divisor(tile.segment);
    p.column_threads = Divisor(column_threads);
    p.segments_at_once = threads / (tile.segment * column_threads);
  }
  p.row_offset = decltype(p.row_offset)(write, tile.staged);
  p.column_offsets = decltype(p.column_offsets)(read);
  p.batch_offsets = decltype(p.batch_offsets)(layout.select(~(tile.read_dims | tile.write_dims)));
  constexpr bool kMayPack = compiled_kernels<Functor>().packed_tile;
  const auto kernel =
      tile.packed_write_period ? map_tile<Functor, kMayPack> : map_tile<Functor, false>;
  return launch(kernel, piece.plan.grid, piece.context, p);
}

template <typename Functor>
Status launch_kernel(const TilePlan& tile, const Functor& functor, const Piece& piece) {
  if constexpr (compiled_kernels<Functor>().far_tile) {
    if (tile.is_far) return launch_tile(tile, Far<Functor>{functor}, piece);
  }
  return launch_tile(tile, functor, piece);
}

}  // namespace fastops::map
