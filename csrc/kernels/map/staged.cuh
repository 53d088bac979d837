// What the kernels share that take one input through shared memory, and the others straight from
// global memory, as runs of the output are written.
#pragma once

#include "kernels/map/chunk.cuh"

namespace fastops::map {

template <typename Functor>
struct StagedInput {
  using T = Input<Functor, 0>;
  using Offset = OffsetOf<Functor>;

  Span<T, Offset> source;
  // A bit set of the operands that are that tensor, as both bounds of a one-sided clamp are.
  unsigned operands;
  unsigned prefetched = 0;        // A bit set of the others that are worth asking for early.
  int steps[kOperands<Functor>];  // Of every operand, along a run.

  StagedInput(const Problem& problem, int staged)
      : source{reinterpret_cast<const T*>(problem.data[staged]),
               static_cast<Offset>(problem.layout.extent(staged))},
        operands(problem.inputs_same_as(staged)) {
    std::copy_n(problem.layout[0].stride, kOperands<Functor>, steps);
    for (int k = 1; k <= kInputs<Functor>; ++k) {
      // An expanded input is in the cache, and all blocks would queue for its few lines.
      const bool is_expanded = problem.layout.extent(k) < problem.layout.numel();
      if (steps[k] != 1 || is_expanded || problem.repeats_earlier_input(k)) continue;
      prefetched |= 1u << k & ~operands;
    }
  }

  FASTOPS_DEVICE bool is(int input) const {
    return kInputs<Functor> == 1 || operands >> (input + 1) & 1;
  }

  // Its own, of a value for each operand.
  FASTOPS_DEVICE Offset pick(const Offset* values) const {
    Offset value = values[1];
#pragma unroll
    for (int input = 1; input < kInputs<Functor>; ++input) {
      if (is(input)) value = values[input + 1];
    }
    return value;
  }

  FASTOPS_DEVICE void replace(OperandOffsets<Functor>& offsets, Offset own) const {
#pragma unroll
    for (int input = 0; input < kInputs<Functor>; ++input) {
      if (is(input)) offsets.of[input + 1] = own;
    }
  }

  // The other inputs are read a vector at a time. Asking the L2 for them beforehand lets DRAM serve
  // them while this one is staged.
  FASTOPS_DEVICE void prefetch_others(const Operands<Functor>& all,
                                      const OperandOffsets<Functor>& run, int in_run) const {
    for_each_input<Functor>([&](auto index) {
      constexpr int I = decltype(index)::value;
      if (!(prefetched >> (I + 1) & 1)) return;
      prefetch(all.template input<I>().data + run.of[I + 1] + in_run);
    });
  }

  // Computes and stores the chunk at `start` of a run.
  FASTOPS_DEVICE void finish(const Operands<Functor>& all, Chunk<Functor>& chunk,
                             const Vec<T, kVecSize<Functor>>& staged, auto& position,
                             const OperandOffsets<Functor>& run, int start) const {
    chunk.place(all, run.of[0] + start, run.of[kOperands<Functor> - 1] + start);
    for_each_input<Functor>([&](auto index) {
      constexpr int I = decltype(index)::value;
      if (is(I)) {
        chunk.inputs[I].put(staged);
      } else {
        chunk.template fetch<I>(all, run.of[I + 1] + start * steps[I + 1], steps[I + 1]);
      }
    });
    chunk.finish(all, position);
  }
};

}  // namespace fastops::map
