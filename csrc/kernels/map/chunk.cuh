// What every elementwise kernel does with one vector of the output: fetch, apply, store.
//
// A functor names its types and maps elements:
//
//   using Out = T;  using Inputs = std::tuple<A, B>;
//   Out operator()(A, B) const;
//
// It may also derive from one of the tags below.
#pragma once

#include <tuple>
#include <utility>

#include "kernels/common/indexer.cuh"
#include "kernels/common/vec.cuh"
#include "kernels/map/plan.h"

namespace fastops::map {

struct WritesMask {};    // Has `bool passes(A, B)`, stored whenever the call has a mask.
struct ReadsMask {};     // Takes its element's bit as a first argument.
struct TakesVectors {};  // Maps Vecs, to hoist a run-time choice out of the loop over elements.

template <typename Op, typename Tag>
constexpr bool kIs = std::is_base_of_v<Tag, Op>;

template <typename Op>
constexpr int kInputs = std::tuple_size_v<typename Op::Inputs>;

template <typename Op, int I>
using Input = std::tuple_element_t<I, typename Op::Inputs>;

template <typename Out, typename... Inputs>
constexpr int lanes_for(std::tuple<Inputs...>*) {
  return std::min({kLanesOf<Out>, kLanesOf<Inputs>...});
}

template <typename Op>
constexpr int kLanes = lanes_for<typename Op::Out>(static_cast<typename Op::Inputs*>(nullptr));

// Calls `f` with the index of each input, as a compile-time constant.
template <typename Op, int I = 0, typename F>
FASTOPS_DEVICE void for_each_input(F&& f) {
  if constexpr (I < kInputs<Op>) {
    f(std::integral_constant<int, I>{});
    for_each_input<Op, I + 1>(f);
  }
}

template <typename Op>
struct Operands {
  Op op;
  typename Op::Out* out;
  Span<void> inputs[kInputs<Op>];
  uint8_t* mask;
  bool shares_mask_words;

  Operands(const Op& functor, const Call& call)
      : op(functor),
        out(static_cast<typename Op::Out*>(call.problem.data[0])),
        mask(call.problem.mask),
        shares_mask_words(call.plan.shares_mask_words) {
    for (int k = 1; k <= kInputs<Op>; ++k) {
      const char* begin = static_cast<const char*>(call.problem.data[k]);
      inputs[k - 1] = {begin, begin + call.problem.layout.extent(k) * call.problem.width[k]};
    }
  }

  template <int I>
  FASTOPS_DEVICE Span<Input<Op, I>> input() const {
    using T = Input<Op, I>;
    return {static_cast<const T*>(inputs[I].begin), static_cast<const T*>(inputs[I].end)};
  }
};

// N neighbouring elements of the output, of which lanes [first, last) exist.
template <typename Op, int N = kLanes<Op>>
struct Chunk {
  int64_t offset;    // Of lane 0 in the output.
  int64_t position;  // Of lane 0 in the output's memory order, which numbers the mask's bits.
  int first = 0;
  int last = N;
  Window inputs[kInputs<Op>];
  uint32_t mask_byte = 0;

  FASTOPS_DEVICE bool exists() const { return first < last; }
  FASTOPS_DEVICE bool has(int lane) const { return lane >= first && lane < last; }

  // Keeps the lanes within [0, size), for a chunk whose lane 0 is at `start`.
  template <typename Index>
  FASTOPS_DEVICE void clip(Index start, Index size) {
    first = at_most<Index>(at_least<Index>(-start, 0), N);
    last = at_most<Index>(at_least<Index>(size - start, 0), N);
  }

  // Starts reading input I, whose lanes lie `step` apart from `start` on.
  template <int I>
  FASTOPS_DEVICE void fetch(const Operands<Op>& operands, int64_t start, int64_t step) {
    const auto span = operands.template input<I>();
    const auto* from = span.begin + start;
    if (N == 1 || (step == 1 && Window::fits<N>(span, from))) {
      load<I>(from);
    } else if (step == 0) {
      inputs[I].put(Vec<Input<Op, I>, N>::repeat(*from));
    } else {
      gather<I>([&](int lane) { return from[lane * step]; });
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
    Vec<Input<Op, I>, N> vec;
#pragma unroll
    for (int lane = 0; lane < N; ++lane) {
      if (has(lane)) vec.fill(lane, element(lane));
    }
    inputs[I].put(vec);
  }

  // An op that reads a mask writes a fresh, dense tensor, so a chunk's bits lie in one byte.
  FASTOPS_DEVICE void fetch_mask(const Operands<Op>& operands) {
    if constexpr (kIs<Op, ReadsMask>) mask_byte = operands.mask[position >> 3];
  }

  // Every lane of the warp must call this, unless the plan shares mask words.
  FASTOPS_DEVICE void finish(const Operands<Op>& operands) const {
    finish(operands, std::make_integer_sequence<int, kInputs<Op>>{});
  }

 private:
  using Out = typename Op::Out;

  template <int... I>
  FASTOPS_DEVICE void finish(const Operands<Op>& operands, std::integer_sequence<int, I...>) const {
    finish(operands, inputs[I].template extract<Input<Op, I>, N>()...);
  }

  template <typename... T>
  FASTOPS_DEVICE void finish(const Operands<Op>& operands, const Vec<T, N>&... in) const {
    store(operands.out + offset, apply(operands.op, in...));
    if constexpr (kIs<Op, WritesMask>) {
      if (!operands.mask) return;
      uint32_t bits = 0;
#pragma unroll
      for (int lane = 0; lane < N; ++lane)
        bits |= uint32_t{operands.op.passes(in[lane]...)} << lane;
      store_mask(operands, bits & ~(~0u << last) & ~0u << first);
    }
  }

  template <typename... T>
  FASTOPS_DEVICE Vec<Out, N> apply(const Op& op, const Vec<T, N>&... in) const {
    if constexpr (kIs<Op, TakesVectors>) {
      return op(in...);
    } else if constexpr (kIs<Op, ReadsMask>) {
      const uint32_t bits = mask_byte >> (position & 7);
      int lane = 0;
      return transform<Out>([&](T... x) { return op(bits >> lane++ & 1, x...); }, in...);
    } else {
      return transform<Out>(op, in...);
    }
  }

  FASTOPS_DEVICE void store(Out* to, const Vec<Out, N>& result) const {
    if (first == 0 && last == N) {
      result.store(to);
    } else if (N > 1 && exists()) {
#pragma unroll
      for (int lane = 0; lane < N; ++lane) {
        if (has(lane)) to[lane] = result[lane];
      }
    }
  }

  FASTOPS_DEVICE void store_mask(const Operands<Op>& operands, uint32_t bits) const {
    static_assert(N <= 8);
    if (operands.shares_mask_words) {
      uint32_t* word = reinterpret_cast<uint32_t*>(operands.mask) + (position >> 5);
      const uint64_t placed = uint64_t{bits} << (position & 31);
      if (static_cast<uint32_t>(placed)) atomic_or(word, placed);
      if (placed >> 32) atomic_or(word + 1, placed >> 32);
      return;
    }
    // Neighbouring lanes hold neighbouring chunks; the first of each byte collects the others'.
#pragma unroll
    for (int held = N; held < 8; held *= 2) bits |= shuffle_xor(bits, held / N) << held;
    if (exists() && (position & 7) == 0) operands.mask[position >> 3] = bits;
  }
};

}  // namespace fastops::map
