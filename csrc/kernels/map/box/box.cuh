// Used when an input is ordered unlike the output, in dimensions too short or too odd for a tile:
// patches, batches of small transposes, permutations of many dimensions.
//
// A box is a range of each dimension. A block reads one by scalars, in the input's order,
// and puts each into the slot of shared memory that it has in the output's order. Then it writes
// whole, aligned vectors from there. Neither side's alignment matters to the other.
//
// A worked example: `x.mT.contiguous()`, for a float16 x of 9000 x 49 x 47. A box is 4 matrices,
// which are one run of the input and one of the output.
//
//    the input: 49 rows of 47                     the slots: 47 rows of 49
//   +------------------------+                   +-------------------------+
//   | ###################### |  a cell: 13 rows  | ##### :     :     :     |
//   +------------------------+             -->   | ##### :     :     :     |
//   |    three more cells    |                   | ##### :     :     :     |
//   +------------------------+                   +-------------------------+
//   :  three more matrices   :                   :   three more matrices   :
//
// Cells. Finding an element takes a division for each dimension, which is too much for one load. So
// the box is cut into equal cells, here 16. A thread finds an element of the first, and takes the
// same one of every other. How far apart the cells are is a constant that the host works out.
//
// Overlap. Four cells of 13 rows are more than 49, so the last starts at row 36, and three rows are
// staged twice. Likewise the last box moves back until it fits, and writes only what is new. Thus
// no load needs a bounds check.
//
// Slots are misaligned exactly as their elements of the output are. Where the input is expanded,
// all the runs that repeat it may share the same slots.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/map/box/walk.h"
#include "kernels/map/staged.cuh"

namespace fastops::map {

template <typename Functor>
struct BoxParams {
  static constexpr int kCells = box_unroll(sizeof(Input<Functor, 0>));

  Operands<Functor> operands;
  StagedInput<Functor> staged;
  int tiles;
  BoxCut cuts[2];  // Neighbouring blocks differ along the first.
  Divisor cut_parts[2];
  bool first_cuts_runs;  // And the second goes across them, or the other way round.
  Indexer<int, kOperands<Functor>> batch_offsets;

  int cell_size;
  Indexer<int, 2, kMaxBoxRank> cell_offsets;
  CellShift cells[kCells];
  int width;  // Unknown to the compiler, this makes an address one multiplication with addition.

  Divisor run_threads;
  int runs_at_once;
  Indexer<int, kOperands<Functor>, kMaxBoxRank> run_offsets;
};

// One block's box.
template <typename Functor>
class StagedBox {
  using T = Input<Functor, 0>;
  static constexpr int N = kVecSize<Functor>;
  static constexpr int kCells = BoxParams<Functor>::kCells;

 public:
  FASTOPS_DEVICE StagedBox(const BoxParams<Functor>& params, int index) : p(params) {
    const DivMod first = p.cut_parts[0].divmod(index);
    const DivMod second = p.cut_parts[1].divmod(first.quotient);
    origin_ = p.batch_offsets(second.quotient);
    int source_overlap = 0, slot_overlap = 0, out_overlap = 0;
    const auto consider = [&](const BoxCut& cut, int part) {
      const int start = part * cut.size, overlap = at_least(start - cut.last_start, 0);
#pragma unroll
      for (int k = 0; k < kOperands<Functor>; ++k) origin_.of[k] += start * cut.stride[k];
      source_overlap += overlap * p.staged.pick(cut.stride);
      slot_overlap += overlap * cut.slot_stride;
      out_overlap += overlap * cut.stride[0];
      return (cut.size - overlap) * cut.inner;
    };
    const int counts[] = {consider(p.cuts[0], first.remainder),
                          consider(p.cuts[1], second.remainder)};
    run_length_ = p.first_cuts_runs ? counts[0] : counts[1];
    runs_ = p.first_cuts_runs ? counts[1] : counts[0];
    first_source_ = p.staged.pick(origin_.of) - source_overlap;
    first_slot_ = misalignment<N>(p.operands.out + (origin_.of[0] - out_overlap));
    p.staged.replace(origin_, first_slot_ + slot_overlap);
  }

  FASTOPS_DEVICE void prefetch_other_inputs() const {
    constexpr int kPerLine = kLineBytes / sizeof(T);
    for_each_run([&](const OperandOffsets<Functor>& run, int thread) {
#pragma unroll 1
      for (int at = thread * kPerLine; at < run_length_ + kPerLine - 1;
           at += p.run_threads.value() * kPerLine) {
        p.staged.prefetch_others(p.operands, run, at_most(at, run_length_ - 1));
      }
    });
  }

  // Through registers: racecheck objects to asynchronous copies that overlap.
  FASTOPS_DEVICE void stage() const {
#pragma unroll 1
    for (int i = threadIdx.x; i < p.cell_size; i += blockDim.x) {
      const auto at = p.cell_offsets(i, {{first_source_, first_slot_}});
      const char* from = reinterpret_cast<const char*>(p.staged.source.data + at.of[0]);
      char* to = reinterpret_cast<char*>(shared_memory<T>() + at.of[1]);
      Vec<T, 1> elements[kCells];
#pragma unroll
      for (int c = 0; c < kCells; ++c) {
        const char* source = from + int64_t{p.cells[c].source} * p.width;
        elements[c] = Vec<T, 1>::load(reinterpret_cast<const T*>(source));
      }
#pragma unroll
      for (int c = 0; c < kCells; ++c) {
        elements[c].store_shared(reinterpret_cast<T*>(to + p.cells[c].slot_bytes));
      }
    }
    sync_block();
  }

  FASTOPS_DEVICE void write() const {
    PositionOf<Functor> position;
    for_each_run([&](const OperandOffsets<Functor>& run, int thread) {
      const int slot = p.staged.pick(run.of);
#pragma unroll 1
      for (int start = thread * N - (slot & (N - 1)); start < run_length_;
           start += p.run_threads.value() * N) {
        Chunk<Functor> chunk;
        if (start < 0 || start + N > run_length_) chunk.clip(start, run_length_);
        const auto staged = Vec<T, N>::load(shared_memory<T>() + slot + start);
        p.staged.finish(p.operands, chunk, staged, position, run, start);
      }
    });
  }

 private:
  // Calls `f` with where each of this thread's runs starts, and which of the run's threads it is.
  template <typename F>
  FASTOPS_DEVICE void for_each_run(F&& f) const {
    const auto [first_run, thread] = p.run_threads.divmod(threadIdx.x);
    if (first_run >= p.runs_at_once) return;
#pragma unroll 1
    for (int run = first_run; run < runs_; run += p.runs_at_once) {
      f(p.run_offsets(run, origin_), thread);
    }
  }

  const BoxParams<Functor>& p;
  int first_source_, first_slot_;   // Of what is staged.
  OperandOffsets<Functor> origin_;  // Of what is written. The staged input's is a slot.
  int run_length_, runs_;           // Likewise.
};

// Leaves the registers for a thread's elements in flight, and for broadcast parameters beside a
// vector of bytes.
template <typename Functor>
constexpr int kMinBoxesPerSm =
    kCountersTakeRegisters && kHasBroadcastParams<Functor> && kVecSize<Functor> == 16 ? 3 : 4;

template <typename Functor>
__global__ void __launch_bounds__(kMaxBoxThreads, kMinBoxesPerSm<Functor>)
    map_box(const __grid_constant__ BoxParams<Functor> p) {
#pragma unroll 1
  for (int index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    if (index != blockIdx.x) sync_block();
    const StagedBox<Functor> box(p, index);
    if constexpr (kInputs<Functor> > 1) box.prefetch_other_inputs();
    box.stage();
    box.write();
  }
}

template <typename Functor>
Status launch_kernel(const BoxPlan& box, const Functor& functor, const Piece& piece) {
  const Problem& problem = piece.problem;
  BoxParams<Functor> p{{functor, piece}, {problem, box.staged}};
  p.tiles = piece.plan.grid.tiles;
  // Neighbours along either cut share sectors, and are nearer in time if the shorter goes first.
  const BoxCut along = cut_along_runs(problem, box), across = cut_across_runs(problem, box);
  p.first_cuts_runs = along.parts < across.parts;
  p.cuts[!p.first_cuts_runs] = along;
  p.cuts[p.first_cuts_runs] = across;
  for (int i = 0; i < 2; ++i) p.cut_parts[i] = Divisor(p.cuts[i].parts);
  p.batch_offsets = decltype(p.batch_offsets)(batches_of(problem, box));

  const Layout cell = cell_of(problem, box);
  p.cell_size = cell.numel();
  p.cell_offsets = decltype(p.cell_offsets)(cell);
  place_cells(problem, box, p.cells);
  p.width = sizeof(Input<Functor, 0>);

  p.run_threads = Divisor(box.run_threads);
  p.runs_at_once = piece.plan.grid.threads / box.run_threads;
  p.run_offsets = decltype(p.run_offsets)(runs_of(problem, box));
  return launch(map_box<Functor>, piece.plan.grid, piece.context, p);
}

}  // namespace fastops::map
