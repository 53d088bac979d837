#include "ops/reduce_call.h"

#include "kernels/kernels.h"
#include "ops/allocate.h"
#include "ops/eligibility.h"
#include "ops/observe.h"

namespace fastops {
namespace {

// PyTorch multiplies by outputs / elements, divided in the accumulation type.
double mean_scale(const at::Tensor& out, const at::Tensor& x) {
  if (x.scalar_type() == at::kDouble) return static_cast<double>(out.numel()) / x.numel();
  return static_cast<float>(out.numel()) / x.numel();
}

// Kept dimensions take the output's size, which may be 1 where the input repeats.
Reason lay_out(Layout& layout, const at::Tensor& out, const at::Tensor& x, DimSet dims,
               const at::Tensor& mask) {
  const bool keepdim = out.dim() == x.dim();
  for (int64_t d = x.dim() - 1, out_dim = out.dim(); d >= 0; --d) {
    if (!dims.has(d) || keepdim) --out_dim;
    Dim dim{dims.has(d) ? x.sizes()[d] : out.sizes()[out_dim], {}};
    dim.stride[reduce::kOut] = dims.has(d) ? 0 : out.strides()[out_dim];
    dim.stride[reduce::kIn] = x.strides()[d];
    if (mask.defined()) dim.stride[reduce::kMask] = broadcast_stride(mask, x.dim() - d);
    if (!layout.append(dim)) return kTooManyDimensions;
  }
  return nullptr;
}

void lay_out_without_terms(Layout& layout, const at::Tensor& out) {
  Dim outputs{out.numel(), {}};
  outputs.stride[reduce::kOut] = 1;
  layout.append(outputs);
  layout.append({0, {}});
}

bool is_aligned(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % tensor.element_size() == 0;
}

}  // namespace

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

ReduceCall::ReduceCall(const at::Tensor& out, const at::Tensor& x, DimSet dims, Kind kind)
    : device_(x.device()), is_empty_(out.numel() == 0) {
  if (is_empty_) return;
  const double scale = kind == kSum ? 1 : mean_scale(out, x);
  declined_ = describe(out, x, dims, scale);
  if (!declined_ && reduce::prefers_input_order(problem_, sm_count(device_))) {
    declined_ = reduce_in_input_order(out, x, dims, scale);
  }
}

ReduceCall::ReduceCall(const at::Tensor& out, const at::Tensor& x, DimSet dims,
                       const at::Tensor& mask, const at::Tensor& counts)
    : device_(x.device()), is_empty_(out.numel() == 0) {
  if (is_empty_) return;
  problem_.has_mask = true;
  problem_.mask = static_cast<const uint8_t*>(mask.const_data_ptr());
  if (counts.defined()) problem_.counts = counts.mutable_data_ptr<int64_t>();
  declined_ = describe(out, x, dims, /*scale=*/1, mask);
}

Reason ReduceCall::describe(const at::Tensor& out, const at::Tensor& x, DimSet dims, double scale,
                            const at::Tensor& mask) {
  problem_.out = writable_data(out);
  problem_.in = x.const_data_ptr();
  problem_.in_dtype = *float_dtype_of(x);
  problem_.out_dtype = *float_dtype_of(out);
  problem_.scale = scale;
  problem_.layout.clear();
  if (x.numel() == 0) {
    lay_out_without_terms(problem_.layout, out);
  } else if (const Reason reason = lay_out(problem_.layout, out, x, dims, mask)) {
    return reason;
  }
  problem_.layout.simplify(reduce::kIn);
  reduce::drop_repeated_terms(problem_);
  if (!reduce::can_plan(problem_)) return kTooLong;
  return is_aligned(x) && is_aligned(out) ? nullptr : kMisaligned;
}

// The temporary has its dimensions in the order of the input's, and size 1 where the input repeats.
Reason ReduceCall::reduce_in_input_order(const at::Tensor& out, const at::Tensor& x, DimSet dims,
                                         double scale) {
  at::DimVector sizes, strides;
  for (int64_t d = 0; d < x.dim(); ++d) {
    if (dims.has(d) && out.dim() < x.dim()) continue;
    sizes.push_back(dims.has(d) || x.strides()[d] == 0 ? 1 : x.sizes()[d]);
    strides.push_back(x.strides()[d]);
  }
  in_input_order_ =
      device::allocate(sizes, at::infer_dense_strides(sizes, strides), out.scalar_type(), device_);
  if (const Reason reason = describe(in_input_order_, x, dims, scale)) return reason;
  return copy_to_output_.emplace(MapCall(out, {&in_input_order_})).declined();
}

void ReduceCall::run(Step step, Kernel kernel) {
  if (is_empty_) return report_no_work(step);
  const reduce::Plan plan = reduce::make_plan(problem_, sm_count(device_));
  const device::Guard guard(device_);
  at::Tensor partials;
  if (plan.second) {
    partials = allocate_contiguous(plan.partials * reduce::sum_width(problem_), at::kByte, device_);
  }
  const Queue queue{device::current_stream(device_), block_limit};
  device::check(
      kernel({problem_, plan, plan.second ? partials.mutable_data_ptr() : nullptr, queue}));
  if (copy_to_output_) copy_to_output_->run(std::nullopt, kernels::copy);
  report_kernel(step, reduce::kernel_name(plan), [&] {
    return reduce::describe(plan) + " " + fastops::describe(plan.first.grid, queue.max_blocks);
  });
}

}  // namespace fastops
