// What every elementwise kernel does with one vector of the output: fetch, apply, store.
#pragma once

#include <utility>

#include "kernels/core/indexer.cuh"
#include "kernels/core/window.cuh"
#include "kernels/map/functor.cuh"
#include "kernels/map/run.h"

namespace fastops::map {

template <typename Functor>
using OperandOffsets = Offsets<OffsetOf<Functor>, kOperands<Functor>>;

template <typename Functor>
struct Operands {
  using Offset = OffsetOf<Functor>;

  typename Functor::Out* out;
  Span<void, Offset> inputs[kInputs<Functor>];
  uint8_t* saved_bits;
  int first_bit;
  bool shares_bit_words;
  Functor functor;
  typename Functor::Out* second_out;

  Operands(const Functor& functor, const Piece& piece)
      : out(reinterpret_cast<typename Functor::Out*>(piece.problem.data[0])),
        saved_bits(piece.problem.bits.data + piece.problem.bits.first_bit / 32 * 4),
        first_bit(piece.problem.bits.first_bit % 32),
        shares_bit_words(piece.plan.shares_bit_words),
        functor(functor),
        second_out(reinterpret_cast<typename Functor::Out*>(piece.problem.data[side_slot(0)])) {
    for (int k = 1; k <= kInputs<Functor>; ++k) {
      inputs[k - 1] = {piece.problem.data[k], static_cast<Offset>(piece.problem.layout.extent(k))};
    }
  }

  template <int I>
  FASTOPS_DEVICE Span<Input<Functor, I>, Offset> input() const {
    return {static_cast<const Input<Functor, I>*>(inputs[I].data), inputs[I].extent};
  }
};

// N neighbouring elements of the output, some of which may lie outside it.
template <typename Functor, int N = kVecSize<Functor>>
struct Chunk {
  static constexpr uint32_t kAllInBounds = (1u << N) - 1;

  OffsetOf<Functor> offset = 0;  // Of element 0 in the output,
  int bit = 0;                   // and in the saved bits.
  uint32_t in_bounds = kAllInBounds;
  uint32_t saved_byte = 0;
  Window inputs[kInputs<Functor>];

  // Keeps the elements within [0, size), for a chunk whose element 0 is at `start`.
  FASTOPS_DEVICE void clip(int start, int size) {
    if (start < 0) in_bounds &= kAllInBounds << at_most(-start, N);
    if (start + N > size) in_bounds &= kAllInBounds >> at_most(start + N - size, N);
  }

  // Call this once the chunk is known to have an element.
  FASTOPS_DEVICE void place(const Operands<Functor>& operands, OffsetOf<Functor> out_offset,
                            int bit_offset) {
    offset = out_offset;
    bit = operands.first_bit + bit_offset;
    // An op that reads saved bits writes a new, dense tensor, so a chunk's bits lie in one byte.
    if constexpr (kReadsBits<Functor>) saved_byte = operands.saved_bits[bit >> 3];
  }

  // Starts reading input I, whose elements lie `step` apart from `start` on.
  template <int I>
  FASTOPS_DEVICE void fetch(const Operands<Functor>& operands, int start, int step) {
    using T = Input<Functor, I>;
    const auto span = operands.template input<I>();
    if (N == 1 || (step == 1 && span.template holds_window<N>(start))) {
      load<I>(span.data + start);
    } else if (step == 0) {
      inputs[I].put(Vec<T, N>::repeat(span.data[start]));
    } else {
      gather<I>([&](int e) { return in_bounds >> e & 1 ? span.data[start + e * step] : T{}; });
    }
  }

  // There are registers for two whole windows. Further inputs, such as bounds, are mostly cached.
  template <int I>
  FASTOPS_DEVICE void load(const Input<Functor, I>* from) {
    if constexpr (I > 0 && kInputs<Functor> > 2) {
      inputs[I].template load_compact<N>(from);
    } else {
      inputs[I].template load<N>(from);
    }
  }

  template <int I, typename ElementAt>
  FASTOPS_DEVICE void gather(ElementAt&& element) {
    inputs[I].put(Vec<Input<Functor, I>, N>::generate(element));
  }

  // Every lane of the warp must call this, unless the plan shares bit words.
  FASTOPS_DEVICE void finish(const Operands<Functor>& operands, auto& position) const {
    finish(operands, position, std::make_integer_sequence<int, kInputs<Functor>>{});
  }

 private:
  using Out = typename Functor::Out;

  template <int... I>
  FASTOPS_DEVICE void finish(const Operands<Functor>& operands, auto& position,
                             std::integer_sequence<int, I...>) const {
    finish(operands, position, inputs[I].template extract<Input<Functor, I>, N>()...);
  }

  template <typename... T>
  FASTOPS_DEVICE void finish(const Operands<Functor>& operands, auto& position,
                             const Vec<T, N>&... in) const {
    static_cast<Position&>(position) = {static_cast<int>(offset), in_bounds,
                                        operands.saved_bits != nullptr, saved_byte >> (bit & 7)};
    const auto result = apply(operands.functor, position, in...);
    if constexpr (Functor::kTraits.has_second_output) {
      store(operands.out, result.first, true);
      store(operands.second_out, result.second, misalignment<N>(operands.second_out + offset) == 0);
    } else {
      store(operands.out, result, true);
    }
    if constexpr (kWritesBits<Functor>) {
      if (position.has_saved_bits) store_saved_bits(operands, position.saved_bits & in_bounds);
    }
  }

  FASTOPS_DEVICE void store(Out* out, const Vec<Out, N>& result, bool is_aligned) const {
    if (in_bounds == kAllInBounds && is_aligned) {
      result.store(out + offset);
    } else if (N > 1 && in_bounds) {
#pragma unroll
      for (int e = 0; e < N; ++e) {
        if (in_bounds >> e & 1) (out + offset)[e] = result[e];
      }
    }
  }

  FASTOPS_DEVICE void store_saved_bits(const Operands<Functor>& operands, uint32_t bits) const {
    if (operands.shares_bit_words) {
      if (!bits) return;
      uint32_t* word = reinterpret_cast<uint32_t*>(operands.saved_bits) + (bit >> 5);
      const uint64_t placed = uint64_t{bits} << (bit & 31);
      if (static_cast<uint32_t>(placed)) atomic_or(word, placed);
      if (placed >> 32) atomic_or(word + 1, placed >> 32);
      return;
    }
    // Neighbouring lanes hold neighbouring chunks; the first of each byte collects the others'.
#pragma unroll
    for (int held = N; held < 8; held *= 2) bits |= shuffle_xor(bits, held / N) << held;
    if (in_bounds && threadIdx.x % (8 / N) == 0) operands.saved_bits[bit >> 3] = bits;
  }
};

}  // namespace fastops::map
