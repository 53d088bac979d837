#include "ops/map_call.h"

#include <algorithm>

#include "ops/allocate.h"
#include "ops/observe.h"

namespace fastops {

MapCall::MapCall(const at::Tensor& out, Tensors inputs, Tensors tables)
    : device_(out.device()), numel_(out.numel()), declined_(build(out, inputs, tables)) {}

Reason MapCall::build(const at::Tensor& out, Tensors inputs, Tensors tables) {
  const at::Tensor* slots[kMaxOperands] = {&out};
  problem_.operands = std::copy(inputs.begin(), inputs.end(), slots + 1) - slots;
  for (const at::Tensor* table : tables) {
    slots[map::side_slot(problem_.sides++)] = table->defined() ? table : nullptr;
  }
  const auto sizes = out.sizes();
  for (int k = 1; k < kMaxOperands; ++k) {
    if (!slots[k]) continue;
    if (slots[k]->device() != device_) return kDifferentDevices;
    if (!at::is_expandable_to(slots[k]->sizes(), sizes)) return kNoBroadcast;
  }
  if (numel_ == 0) return nullptr;

  // The output comes first: asking to write may move a copy-on-write tensor that is also an input.
  for (int k = 0; k < kMaxOperands; ++k) {
    if (!slots[k]) continue;
    const void* data = k == 0 ? writable_data(out) : slots[k]->const_data_ptr();
    problem_.data[k] = static_cast<char*>(const_cast<void*>(data));
    problem_.width[k] = slots[k]->element_size();
  }

  for (int64_t from_end = 1; from_end <= out.dim(); ++from_end) {
    Dim dim{*(sizes.end() - from_end), {*(out.strides().end() - from_end)}};
    for (int k = 1; k < kMaxOperands; ++k) {
      if (slots[k]) dim.stride[k] = broadcast_stride(*slots[k], from_end);
    }
    if (!problem_.layout.append(dim)) return kTooManyDimensions;
  }
  problem_.layout.simplify();
  return check_overlap();
}

Reason MapCall::check_overlap() const {
  const Layout& layout = problem_.layout;
  int64_t covered = 1;
  for (const Dim& dim : layout) {
    if (dim.size > 1 && dim.stride[0] < covered) return "the output may overlap itself";
    covered += (dim.size - 1) * dim.stride[0];
  }
  const auto begin = [&](int k) { return reinterpret_cast<uintptr_t>(problem_.data[k]); };
  const auto end = [&](int k) { return begin(k) + layout.extent(k) * problem_.width[k]; };
  for (int k = 0; k < kMaxOperands; ++k) {
    if (!problem_.data[k]) continue;
    if (begin(k) & (problem_.width[k] - 1)) return kMisaligned;
    if (k == 0 || end(k) <= begin(0) || end(0) <= begin(k)) continue;
    const bool is_alias = begin(k) == begin(0) && problem_.width[k] == problem_.width[0] &&
                          std::all_of(layout.begin(), layout.end(), [&](const Dim& dim) {
                            return dim.stride[k] == dim.stride[0];
                          });
    if (!is_alias) return "the output may overlap an input";
  }
  return nullptr;
}

bool MapCall::is_memcpy() const {
  if (numel_ <= 1 || problem_.data[0] == problem_.data[1]) return true;
  const Dim& dim = problem_.layout[0];
  return problem_.layout.rank() == 1 && dim.stride[0] == 1 && dim.stride[1] == 1;
}

void MapCall::widen_elements() {
  if (numel_ > 0) problem_.widen_elements();
}

void MapCall::add_twin(const at::Tensor& twin) {
  if (numel_ == 0) return;
  constexpr int kSlot = map::side_slot(0);
  problem_.sides = 1;
  problem_.data[kSlot] = static_cast<char*>(twin.mutable_data_ptr());
  problem_.width[kSlot] = twin.element_size();
  for (int d = 0; d < problem_.layout.rank(); ++d) {
    problem_.layout[d].stride[kSlot] = problem_.layout[d].stride[0];
  }
}

at::Tensor MapCall::write_mask() {
  at::Tensor mask = allocate_contiguous(map::mask_bytes(numel_), at::kByte, device_);
  if (numel_ > 0) {
    problem_.attach_mask(static_cast<uint8_t*>(mask.mutable_data_ptr()), /*is_written=*/true);
  }
  return mask;
}

void MapCall::read_mask(const at::Tensor& mask) {
  if (numel_ > 0) {
    problem_.attach_mask(static_cast<uint8_t*>(const_cast<void*>(mask.const_data_ptr())),
                         /*is_written=*/false);
  }
}

void MapCall::run(std::optional<Step> step, Kernel kernel) {
  if (numel_ == 0) return step ? report_no_work(*step) : void();
  const device::Guard guard(device_);
  const Queue queue{device::current_stream(device_), block_limit};
  std::vector<map::Problem> waiting;
  for (bool is_first = true;; is_first = false) {
    while (const auto rest = problem_.split_off(device::kMaxMapExtent)) waiting.push_back(*rest);
    problem_.detach_sides();
    map::Plan plan;
    device::check(kernel({problem_, plan, queue, flat_threads}));
    if (is_first && step) {
      report_kernel(*step, map::kernel_name(plan), [&] {
        return c10::str(map::describe(problem_, plan), " ", describe(plan.grid, queue.max_blocks),
                        waiting.empty() ? "" : " (first of several pieces)");
      });
    }
    if (waiting.empty()) return;
    problem_ = waiting.back();
    waiting.pop_back();
  }
}

}  // namespace fastops
