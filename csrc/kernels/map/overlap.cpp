#include "kernels/map/overlap.h"

namespace fastops::map {

Reason check_addresses(const Problem& problem) {
  const Layout& layout = problem.layout;
  int64_t covered = 1;
  for (const Dim& dim : layout) {
    if (dim.size > 1 && dim.stride[0] < covered) return "the output may overlap itself";
    covered += (dim.size - 1) * dim.stride[0];
  }
  const auto begin = [&](int k) { return reinterpret_cast<uintptr_t>(problem.data[k]); };
  const auto end = [&](int k) { return begin(k) + layout.extent(k) * problem.width[k]; };
  for (int k = 0; k < kMaxOperands; ++k) {
    if (!problem.data[k]) continue;
    if (begin(k) & (problem.width[k] - 1)) return kMisaligned;
    if (k == 0 || end(k) <= begin(0) || end(0) <= begin(k)) continue;
    if (!problem.are_aliases(k, 0)) return "the output may overlap an input";
  }
  return nullptr;
}

}  // namespace fastops::map
