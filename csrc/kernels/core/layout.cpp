#include "kernels/core/layout.h"

#include <algorithm>

#include "kernels/core/launch.h"
#include "kernels/core/piece_size.h"

namespace fastops {

template <int kOperands, int kCapacity>
bool BasicLayout<kOperands, kCapacity>::append(const Dim& dim) {
  if (dim.size == 1) return true;
  bool continues = rank_ > 0;
  for (int k = 0; k < kOperands && continues; ++k) {
    continues = dim.stride[k] == dims_[rank_ - 1].stride[k] * dims_[rank_ - 1].size;
  }
  if (continues) {
    dims_[rank_ - 1].size *= dim.size;
    return true;
  }
  if (rank_ == kCapacity) return false;
  push_back(dim);
  return true;
}

template <int kOperands, int kCapacity>
void BasicLayout<kOperands, kCapacity>::simplify(int operand) {
  // Stride 0 wraps around to the largest key.
  sort_by([&](const Dim& dim) { return static_cast<uint64_t>(dim.stride[operand]) - 1; });
  if (rank_ == 0) push_back({1, {}});
}

template <int kOperands, int kCapacity>
int64_t BasicLayout<kOperands, kCapacity>::numel(int first_dim, int end_dim) const {
  int64_t product = 1;
  for (int d = first_dim; d < end_dim; ++d) product *= dims_[d].size;
  return product;
}

template <int kOperands, int kCapacity>
int64_t BasicLayout<kOperands, kCapacity>::extent(int operand) const {
  int64_t last = 0;
  for (const Dim& dim : *this) {
    if (dim.size == 0) return 0;
    last += (dim.size - 1) * dim.stride[operand];
  }
  return last + 1;
}

template <int kOperands, int kCapacity>
int BasicLayout<kOperands, kCapacity>::fastest_dim(int operand) const {
  int fastest = 0;
  for (int d = 1; d < rank_; ++d) {
    const int64_t stride = dims_[d].stride[operand];
    if (stride != 0 && stride < dims_[fastest].stride[operand]) fastest = d;
  }
  return fastest;
}

template <int kOperands, int kCapacity>
bool BasicLayout<kOperands, kCapacity>::keeps_alignment(int operand, unsigned run_dims,
                                                        int elements) const {
  for (int d = 0; d < rank_; ++d) {
    if (!(run_dims >> d & 1) && dims_[d].stride[operand] & (elements - 1)) return false;
  }
  return true;
}

template <int kOperands, int kCapacity>
auto BasicLayout<kOperands, kCapacity>::leading(int64_t count) const -> BasicLayout {
  BasicLayout box;
  for (int d = 0; d < rank_ && count > 1; ++d) {
    Dim dim = dims_[d];
    dim.size = std::min(dim.size, count);
    count = ceil_div(count, dim.size);
    box.append(dim);
  }
  return box;
}

template <int kOperands, int kCapacity>
auto BasicLayout<kOperands, kCapacity>::select(unsigned selection) const -> BasicLayout {
  BasicLayout selected;
  for (int d = 0; d < rank_; ++d) {
    if (selection >> d & 1) selected.append(dims_[d]);
  }
  return selected;
}

template <int kOperands, int kCapacity>
Cut BasicLayout<kOperands, kCapacity>::cut_along(int dim) const {
  return {dim, floor_power_of_two(dims_[dim].size - 1)};
}

template <int kOperands, int kCapacity>
std::optional<Cut> BasicLayout<kOperands, kCapacity>::cut_for_offsets(int operand,
                                                                      int first_dim) const {
  if (extent(operand) <= kMaxExtent) return std::nullopt;
  const auto reach = [&](const Dim& dim) { return (dim.size - 1) * dim.stride[operand]; };
  const Dim* furthest = std::ranges::max_element(begin() + first_dim, end(), {}, reach);
  if (furthest == end() || reach(*furthest) == 0) return std::nullopt;
  return cut_along(furthest - begin());
}

template class BasicLayout<kMaxOperands, kMaxRank>;
template class BasicLayout<fuse::kMaxTensors, fuse::kMaxAxes>;

int64_t units_touched(const Layout& layout, int operand, int width, int elements, int bytes) {
  Layout covered = layout.leading(elements);
  covered.simplify(operand);
  int64_t runs = 1, run_bytes = width;
  for (const Dim& dim : covered) {
    const int64_t stride = dim.stride[operand] * width;
    if (stride < std::max<int64_t>(run_bytes + 1, bytes)) {
      run_bytes += (dim.size - 1) * stride;
    } else {
      runs *= dim.size;
    }
  }
  return runs * ceil_div<int64_t>(run_bytes, bytes) * elements / covered.numel();
}

}  // namespace fastops
