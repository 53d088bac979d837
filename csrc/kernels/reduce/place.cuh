// A term's offsets in the input and the mask, which move together.
#pragma once

#include "kernels/core/indexer.cuh"
#include "kernels/reduce/functor.cuh"
#include "kernels/reduce/problem.h"

namespace fastops::reduce {

// Offsets are computed for the input and, if there is one, the mask.
template <typename Functor>
constexpr int kSources = 1 + kIsMasked<Functor>;

template <typename Functor, typename Offset = int64_t>
struct Place : Offsets<Offset, kSources<Functor>> {
  using Base = Offsets<Offset, kSources<Functor>>;

  Place() = default;
  FASTOPS_DEVICE Place(const Base& offsets) : Base(offsets) {}

  // From offsets that include the output's.
  FASTOPS_DEVICE explicit Place(const Offsets<Offset, 1 + kSources<Functor>>& all) {
#pragma unroll
    for (int k = 0; k < kSources<Functor>; ++k) this->of[k] = all.of[kIn + k];
  }

  // As a step along `dim`.
  explicit Place(const Dim& dim) { std::copy_n(dim.stride + kIn, kSources<Functor>, this->of); }

  FASTOPS_DEVICE Offset in() const { return this->of[0]; }
  FASTOPS_DEVICE Offset mask() const { return this->of[kSources<Functor> - 1]; }

  FASTOPS_DEVICE Place moved(Offset count, const Place& step) const {
    Place place = *this;
#pragma unroll
    for (int k = 0; k < kSources<Functor>; ++k) place.of[k] += count * step.of[k];
    return place;
  }

  // Along a dimension on which the input has stride 1, unless vectors have one element.
  template <int N>
  FASTOPS_DEVICE Place along(Offset count, Place step) const {
    if (N > 1) step.of[0] = 1;
    return moved(count, step);
  }
};

}  // namespace fastops::reduce
