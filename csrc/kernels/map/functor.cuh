// What an op hands to the elementwise engine. A functor names its types and maps elements:
//
//   using Out = T;  using Inputs = std::tuple<A, B>;
//   Out operator()(A, B) const;  // Or a float, which is then rounded to a 16-bit Out.
//
// It may also derive from the tags below.
#pragma once

#include <tuple>

#include "kernels/common/vec.cuh"

namespace fastops::map {

// Where a vector lies in the output.
struct Site {
  int offset;      // Of lane 0.
  uint32_t lanes;  // A bit for each lane that is inside the output.
  bool has_mask;
  uint32_t mask_bits;  // Likewise a bit per lane; the others mean nothing.
};

// Maps whole Vecs, to work on packed elements or to make a run-time choice only once.
struct TakesVectors {};
// Also takes a `Site&`, as its first argument. A thread keeps its site from one vector to the next,
// so a functor may name a derived type in which to remember things.
struct TakesSite : TakesVectors {
  using Site = map::Site;
};
// Sets the site's mask bits, if it has a mask. That takes vectors of at most 8 lanes.
struct WritesMask : TakesSite {};
// Finds them set.
struct ReadsMask : TakesSite {};
// Returns Twins. The second goes to the call's side operand, which has the output's strides.
struct WritesTwins : TakesVectors {};

// Two tags save compile time, by leaving out the kernels for calls that are rare. The others still
// take any layout.
struct SeldomTransposed {};
struct SeldomUsed : SeldomTransposed {};

template <typename T, int N>
struct Twins {
  Vec<T, N> first, second;
};

template <typename Op, typename Tag>
constexpr bool kIs = std::is_base_of_v<Tag, Op>;

template <typename Op>
using SiteOf = typename std::conditional_t<kIs<Op, TakesSite>, Op, TakesSite>::Site;

template <typename Op>
constexpr bool kHasTables = !std::is_same_v<SiteOf<Op>, Site>;

template <typename Op>
constexpr bool kUsesMask = kIs<Op, WritesMask> || kIs<Op, ReadsMask>;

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

template <typename Op, int N, typename... T>
FASTOPS_DEVICE auto apply(const Op& op, SiteOf<Op>& site, const Vec<T, N>&... in) {
  if constexpr (kIs<Op, TakesSite>) {
    return op(site, in...);
  } else if constexpr (kIs<Op, TakesVectors>) {
    return op(in...);
  } else {
    return transform<typename Op::Out>(op, in...);
  }
}

}  // namespace fastops::map
