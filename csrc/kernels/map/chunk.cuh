// What every elementwise kernel does with one vector of the output: fetch, apply, store.
#pragma once

#include <utility>

#include "kernels/common/indexer.cuh"
#include "kernels/common/window.cuh"
#include "kernels/map/functor.cuh"
#include "kernels/map/plan.h"

namespace fastops::map {

// Offsets are computed for the output, then the inputs, then the mask if the functor uses one.
template <typename Op>
constexpr int kOperands = 1 + kInputs<Op> + kUsesMask<Op>;

template <typename Op>
using OperandOffsets = Offsets<int, kOperands<Op>>;

template <typename Op>
struct Operands {
  typename Op::Out* out;
  Span<void, int> inputs[kInputs<Op>];
  uint8_t* mask;
  int first_bit;
  bool shares_mask_words;
  Op op;
  typename Op::Out* twin;

  Operands(const Op& functor, const Call& call)
      : out(reinterpret_cast<typename Op::Out*>(call.problem.data[0])),
        mask(call.problem.mask.data + call.problem.mask.first_bit / 32 * 4),
        first_bit(call.problem.mask.first_bit % 32),
        shares_mask_words(call.plan.shares_mask_words),
        op(functor),
        twin(reinterpret_cast<typename Op::Out*>(call.problem.data[side_slot(0)])) {
    for (int k = 1; k <= kInputs<Op>; ++k) {
      inputs[k - 1] = {call.problem.data[k], static_cast<int>(call.problem.layout.extent(k))};
    }
  }

  template <int I>
  FASTOPS_DEVICE Span<Input<Op, I>, int> input() const {
    return {static_cast<const Input<Op, I>*>(inputs[I].data), inputs[I].extent};
  }
};

// N neighbouring elements of the output, some of which may lie outside it.
template <typename Op, int N = kLanes<Op>>
struct Chunk {
  static constexpr uint32_t kAllLanes = (1u << N) - 1;

  int offset = 0;  // Of lane 0 in the output,
  int bit = 0;     // and in the mask.
  uint32_t lanes = kAllLanes;
  uint32_t mask_byte = 0;
  Window inputs[kInputs<Op>];

  // Keeps the lanes within [0, size), for a chunk whose lane 0 is at `start`.
  FASTOPS_DEVICE void clip(int start, int size) {
    if (start < 0) lanes &= kAllLanes << at_most(-start, N);
    if (start + N > size) lanes &= kAllLanes >> at_most(start + N - size, N);
  }

  // Call this once the chunk is known to have a lane.
  FASTOPS_DEVICE void place(const Operands<Op>& operands, int out_offset, int mask_offset) {
    offset = out_offset;
    bit = operands.first_bit + mask_offset;
    // An op that reads a mask writes a new, dense tensor, so a chunk's bits lie in one byte.
    if constexpr (kIs<Op, ReadsMask>) mask_byte = operands.mask[bit >> 3];
  }

  // Starts reading input I, whose lanes lie `step` apart from `start` on.
  template <int I>
  FASTOPS_DEVICE void fetch(const Operands<Op>& operands, int start, int step) {
    using T = Input<Op, I>;
    const Span<T, int> span = operands.template input<I>();
    if (N == 1 || (step == 1 && span.template holds_window<N>(start))) {
      load<I>(span.data + start);
    } else if (step == 0) {
      inputs[I].put(Vec<T, N>::repeat(span.data[start]));
    } else {
      gather<I>([&](int lane) { return lanes >> lane & 1 ? span.data[start + lane * step] : T{}; });
    }
  }

  // There are registers for two whole windows. Further inputs, such as bounds, are mostly cached.
  template <int I>
  FASTOPS_DEVICE void load(const Input<Op, I>* from) {
    if constexpr (I > 0 && kInputs<Op> > 2) {
      inputs[I].template load_compact<N>(from);
    } else {
      inputs[I].template load<N>(from);
    }
  }

  template <int I, typename ElementOfLane>
  FASTOPS_DEVICE void gather(ElementOfLane&& element) {
    inputs[I].put(Vec<Input<Op, I>, N>::generate(element));
  }

  // Every lane of the warp must call this, unless the plan shares mask words.
  FASTOPS_DEVICE void finish(const Operands<Op>& operands, SiteOf<Op>& site) const {
    finish(operands, site, std::make_integer_sequence<int, kInputs<Op>>{});
  }

 private:
  using Out = typename Op::Out;

  template <int... I>
  FASTOPS_DEVICE void finish(const Operands<Op>& operands, SiteOf<Op>& site,
                             std::integer_sequence<int, I...>) const {
    finish(operands, site, inputs[I].template extract<Input<Op, I>, N>()...);
  }

  template <typename... T>
  FASTOPS_DEVICE void finish(const Operands<Op>& operands, SiteOf<Op>& site,
                             const Vec<T, N>&... in) const {
    static_cast<Site&>(site) = {offset, lanes, operands.mask != nullptr, mask_byte >> (bit & 7)};
    const auto result = apply(operands.op, site, in...);
    if constexpr (kIs<Op, WritesTwins>) {
      store(operands.out, result.first, true);
      store(operands.twin, result.second, misalignment<N>(operands.twin + offset) == 0);
    } else {
      store(operands.out, result, true);
    }
    if constexpr (kIs<Op, WritesMask> && kLanes<Op> <= 8) {
      if (site.has_mask) store_mask(operands, site.mask_bits & lanes);
    }
  }

  FASTOPS_DEVICE void store(Out* out, const Vec<Out, N>& result, bool is_aligned) const {
    if (lanes == kAllLanes && is_aligned) {
      result.store(out + offset);
    } else if (N > 1 && lanes) {
#pragma unroll
      for (int lane = 0; lane < N; ++lane) {
        if (lanes >> lane & 1) (out + offset)[lane] = result[lane];
      }
    }
  }

  FASTOPS_DEVICE void store_mask(const Operands<Op>& operands, uint32_t bits) const {
    if (operands.shares_mask_words) {
      if (!bits) return;
      uint32_t* word = reinterpret_cast<uint32_t*>(operands.mask) + (bit >> 5);
      const uint64_t placed = uint64_t{bits} << (bit & 31);
      if (static_cast<uint32_t>(placed)) atomic_or(word, placed);
      if (placed >> 32) atomic_or(word + 1, placed >> 32);
      return;
    }
    // Neighbouring lanes hold neighbouring chunks; the first of each byte collects the others'.
#pragma unroll
    for (int held = N; held < 8; held *= 2) bits |= shuffle_xor(bits, held / N) << held;
    if (lanes && threadIdx.x % (8 / N) == 0) operands.mask[bit >> 3] = bits;
  }
};

}  // namespace fastops::map
