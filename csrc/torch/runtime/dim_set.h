// The dimensions of a tensor that are reduced.
#pragma once

#include "runtime/op.h"

namespace fastops {

class DimSet {
 public:
  explicit DimSet(uint64_t bits) : bits_(bits) {}

  // No `dims` means all. Nothing if one is out of range or repeated.
  static std::optional<DimSet> parse(c10::IntArrayRef dims, int64_t rank);

  uint64_t bits() const { return bits_; }
  bool has(int64_t dim) const { return bits_ >> dim & 1; }

  at::DimVector reduced_sizes(c10::IntArrayRef sizes, bool keepdim) const;
  int64_t terms(c10::IntArrayRef sizes) const;

 private:
  uint64_t bits_;
};

constexpr Reason kBadDims = "dim is out of range or repeated";

}  // namespace fastops
