#include "runtime/dim_set.h"

namespace fastops {

std::optional<DimSet> DimSet::parse(c10::IntArrayRef dims, int64_t rank) {
  if (rank > 64) return std::nullopt;
  if (dims.empty()) return DimSet(~uint64_t{0});
  const int64_t range = std::max<int64_t>(rank, 1);
  DimSet set(0);
  for (const int64_t dim : dims) {
    if (dim < -range || dim >= range || set.has((dim + range) % range)) return std::nullopt;
    set.bits_ |= uint64_t{1} << (dim + range) % range;
  }
  return set;
}

at::DimVector DimSet::reduced_sizes(c10::IntArrayRef sizes, bool keepdim) const {
  at::DimVector result;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (!has(d) || keepdim) result.push_back(has(d) ? 1 : sizes[d]);
  }
  return result;
}

int64_t DimSet::terms(c10::IntArrayRef sizes) const {
  int64_t product = 1;
  for (size_t d = 0; d < sizes.size(); ++d) product *= has(d) ? sizes[d] : 1;
  return product;
}

}  // namespace fastops
