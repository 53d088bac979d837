// Calls of one binding, from fastops/_fuse/schedule/lists.py, that run as one.
#pragma once

#include "fuse/prepared_call.h"

namespace fastops::fused {

// One call's item of each list, or null for one that is no tensor. The lists keep these alive.
using Items = c10::SmallVector<const at::Tensor*, 8>;

struct MemoryRange {
  uintptr_t begin, end;
  bool is_written;
};

class Batch {
 public:
  // Of `prepared`'s tensors, those that are not among `stand_ins` go to every call.
  Batch(PreparedCall prepared, const Items& stand_ins);

  bool is_empty() const { return numbers_.empty(); }

  // `lead` is one of the items that have dimensions, if there are any. Declines as the binding
  // would.
  Reason add(size_t number, const Items& items, const at::Tensor* lead);

  // Asking to write moves a copy-on-write tensor, so every batch must find what it writes first.
  void find_memory(bool of_written, std::vector<MemoryRange>& ranges);

  // Needs no GIL.
  void run(Step step);

  void put_results(py::list& results, bool stacks) const;

 private:
  static constexpr int kShared = -1;

  size_t count() const { return numbers_.size(); }
  bool is_scalar(TensorId id) const { return schedule_.tensors[id].sizes.empty(); }
  const at::Tensor& input(size_t call, TensorId id) const {
    return *inputs_[call * schedule_.input_count + id];
  }
  void*& data(size_t call, TensorId id) { return data_[call * schedule_.tensors.size() + id]; }
  void allocate(TensorId id);
  void launch(Step step, const Kernel& kernel);
  at::Tensor tensor_of(size_t call, TensorId id) const;

  const PreparedCall prepared_;
  const Schedule& schedule_;
  const c10::Device where_;
  c10::SmallVector<int, 8> list_of_input_;
  c10::SmallVector<bool, 8> is_written_;

  // For each call:
  std::vector<size_t> numbers_;
  std::vector<const at::Tensor*> leads_, inputs_;
  std::vector<int64_t> numels_;
  std::vector<void*> data_;

  // By TensorId, one tensor for each call, or one vector with the scalars of all.
  std::vector<std::vector<at::Tensor>> made_;
};

}  // namespace fastops::fused
