#include "fuse/batch.h"

#include "autograd/checks.h"
#include "autograd/function.h"
#include "runtime/launch.h"
#include "runtime/torch_rules.h"

namespace fastops::fused {

Batch::Batch(PreparedCall prepared, const Items& stand_ins)
    : prepared_(std::move(prepared)),
      schedule_(prepared_.binding->schedule()),
      where_(prepared_.tensors[0].device()),
      is_written_(schedule_.input_count, false),
      made_(schedule_.tensors.size()) {
  for (const at::Tensor& tensor : prepared_.tensors) {
    const auto stands_for_it = [&](const at::Tensor* x) { return x && x->is_same(tensor); };
    const auto found = std::ranges::find_if(stand_ins, stands_for_it);
    list_of_input_.push_back(found == stand_ins.end() ? kShared : found - stand_ins.begin());
  }
  for (const auto& [id, count] : schedule_.writes) {
    if (id < schedule_.input_count) is_written_[id] = true;
  }
}

Reason Batch::add(size_t number, const Items& items, const at::Tensor* lead) {
  Items own;
  for (TensorId id = 0; id < schedule_.input_count; ++id) {
    const bool is_shared = list_of_input_[id] == kShared;
    const at::Tensor& tensor = is_shared ? prepared_.tensors[id] : *items[list_of_input_[id]];
    if (is_shared && !is_scalar(id)) return "a tensor that goes to every call has dimensions";
    // The trace took them for two objects.
    const auto is_it = [&](const at::Tensor* x) { return x && x->is_same(tensor); };
    if (is_shared && std::ranges::any_of(items, is_it)) return "a list has a tensor of every call";
    if (const Reason reason = is_written_[id] ? check_writable(tensor, false) : nullptr)
      return reason;
    own.push_back(&tensor);
  }
  numbers_.push_back(number);
  leads_.push_back(lead);
  numels_.push_back(lead ? lead->numel() : 0);
  inputs_.insert(inputs_.end(), own.begin(), own.end());
  return nullptr;
}

void Batch::find_memory(bool of_written, std::vector<MemoryRange>& ranges) {
  const device::Guard guard(where_);
  data_.resize(count() * schedule_.tensors.size());
  for (TensorId id = 0; id < schedule_.input_count; ++id) {
    if (is_written_[id] != of_written) continue;
    for (size_t call = 0; call < count(); ++call) {
      const at::Tensor& x = input(call, id);
      data(call, id) = of_written ? x.mutable_data_ptr() : const_cast<void*>(x.const_data_ptr());
      const bool is_new = of_written || call == 0 || list_of_input_[id] != kShared;
      const auto begin = reinterpret_cast<uintptr_t>(data(call, id));
      if (is_new && x.numel()) ranges.push_back({begin, begin + x.nbytes(), of_written});
    }
  }
}

void Batch::allocate(TensorId id) {
  const at::ScalarType dtype = schedule_.tensors[id].dtype;
  std::vector<at::Tensor>& made = made_[id];
  if (is_scalar(id)) made.push_back(allocate_contiguous(count(), dtype, where_));
  for (size_t call = 0; call < count(); ++call) {
    if (!is_scalar(id)) made.push_back(allocate_like(*leads_[call], dtype));
    const size_t offset = is_scalar(id) ? call * made.back().itemsize() : 0;
    data(call, id) = static_cast<char*>(made.back().mutable_data_ptr()) + offset;
  }
}

void Batch::launch(Step step, const Kernel& kernel) {
  const Binding& binding = *prepared_.binding;
  c10::SmallVector<fuse::Operand, fuse::kMaxTensors> operands;
  c10::SmallVector<int, fuse::kMaxTensors> ids, tensor_of_operand;
  for (const Access& access : kernel.accesses) {
    operands.push_back(binding.operand_of(access));
    tensor_of_operand.push_back(std::ranges::find(ids, *access.tensor) - ids.begin());
    if (tensor_of_operand.back() == std::ssize(ids)) ids.push_back(*access.tensor);
  }
  std::vector<void*> addresses;
  addresses.reserve(count() * ids.size());
  for (size_t call = 0; call < count(); ++call) {
    for (const TensorId id : ids) addresses.push_back(data(call, id));
  }
  const fuse::Lists lists{int(operands.size()), operands.data(), tensor_of_operand.data(),
                          int(count()),         int(ids.size()), numels_.data(),
                          addresses.data()};
  fuse::Step steps[fuse::kMaxSteps];
  const fuse::Program program = binding.program_of(kernel, steps);
  LibraryCall call(where_);
  const Reason declined = call.finish(
      step, kernels::evaluate_lists(call.context(), lists, program, torch_rules::kCasts));
  TORCH_INTERNAL_ASSERT(!declined, declined);  // Lack of memory has been raised as such.
}

void Batch::run(Step step) {
  for (TensorId id = schedule_.input_count; id < std::ssize(made_); ++id) allocate(id);
  for (const Kernel& kernel : schedule_.kernels) launch(step, kernel);
  for (const auto& [id, writes] : schedule_.writes) {
    for (size_t call = 0; call < count() && id < schedule_.input_count; ++call) {
      for (int i = 0; i < writes; ++i) mark_written(input(call, id));
    }
  }
}

at::Tensor Batch::tensor_of(size_t call, TensorId id) const {
  if (id < schedule_.input_count) return input(call, id);
  if (!is_scalar(id)) return made_[id][call];
  // Not a view, so that it has its own version counter.
  const at::Tensor& all = made_[id][0];
  at::Tensor own = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(all.storage()), c10::DispatchKeySet(device::kKey), all.dtype());
  own.unsafeGetTensorImpl()->set_sizes_contiguous({});
  own.unsafeGetTensorImpl()->set_storage_offset(call);
  return own;
}

void Batch::put_results(py::list& results, bool stacks) const {
  if (stacks) {
    results[numbers_[0]] = made_[*schedule_.results.at(0)].at(0);
    return;
  }
  Tensors own(made_.size());  // A tensor that is returned twice is one object.
  for (size_t call = 0; call < count(); ++call) {
    for (const auto& id : schedule_.results) own[*id] = tensor_of(call, *id);
    results[numbers_[call]] = prepared_.result_from([&](TensorId id) { return own[id]; });
  }
}

}  // namespace fastops::fused
