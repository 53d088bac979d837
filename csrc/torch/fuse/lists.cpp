#include "fuse/lists.h"

#include <torch/csrc/autograd/python_variable.h>

#include <bit>
#include <list>

#include "fuse/batch.h"
#include "python/modes.h"
#include "python/opaque.h"
#include "runtime/eligibility.h"
#include "runtime/observe.h"

namespace fastops::fused {
namespace {

const Op kForeachOp("foreach");

const at::Tensor* tensor_in(PyObject* item) {
  return THPVariable_CheckExact(item) ? &THPVariable_Unpack(item) : nullptr;
}

bool are_laid_out_alike(const at::Tensor& a, const at::Tensor& b) {
  if (a.sizes() != b.sizes()) return false;
  for (int64_t d = 0; d < a.dim() && a.numel(); ++d) {
    if (a.sizes()[d] > 1 && a.strides()[d] != b.strides()[d]) return false;
  }
  return true;
}

// Calls of one kind have one trace and one binding.
using Kind = std::vector<int64_t>;

struct Call {
  Items items;
  const at::Tensor* lead;
  Kind kind;

  Reason read(const py::tuple& lists, size_t number) {
    items.clear(), kind.clear(), lead = nullptr;
    for (const py::handle list : lists) {
      PyObject* const item = PyTuple_GET_ITEM(list.ptr(), number);
      items.push_back(tensor_in(item));
      kind.push_back(reinterpret_cast<intptr_t>(Py_TYPE(item)));
      if (items.back()) {
        if (const Reason reason = read_tensor(*items.back())) return reason;
      } else {
        kind.push_back(PyFloat_CheckExact(item) ? std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(item))
                                                : reinterpret_cast<intptr_t>(item));
      }
    }
    return nullptr;
  }

  void add_shape_to_kind() {
    kind.push_back(lead ? lead->dim() : 0);
    if (!lead) return;
    kind.insert(kind.end(), lead->sizes().begin(), lead->sizes().end());
    kind.insert(kind.end(), lead->strides().begin(), lead->strides().end());
  }

 private:
  Reason read_tensor(const at::Tensor& x) {
    if (const Reason reason = check_tensor(x)) return reason;
    if (reinterpret_cast<uintptr_t>(x.const_data_ptr()) % x.itemsize()) return kMisaligned;
    if (x.dim() > 0) {
      if (!x.is_non_overlapping_and_dense()) return "a tensor is not dense";
      if (lead && !are_laid_out_alike(x, *lead)) return "a call's tensors differ in layout";
      lead = &x;
    }
    const int64_t first_place = std::ranges::find(items, &x) - items.begin();
    kind.push_back(first_place << 32 | (x.device().index() & 0xffff) << 16 |
                   static_cast<int>(x.scalar_type()) << 2 | x.requires_grad() << 1 | (x.dim() > 0));
    return nullptr;
  }
};

class Batches {
 public:
  explicit Batches(py::handle prepare) : prepare_(prepare) {}

  // Or says why not.
  std::string add(size_t number, Call& call, bool by_shape = false) {
    auto known = by_kind_.find(call.kind);
    if (known == by_kind_.end()) {
      const py::object answer = prepare_(number, by_shape);
      if (py::isinstance<py::str>(answer)) return answer.cast<std::string>();
      known = by_kind_.emplace(call.kind, answer.is(py::ellipsis()) ? nullptr : make(answer)).first;
    }
    if (Batch* const batch = known->second) {
      const Reason reason = batch->add(number, call.items, call.lead);
      return reason ? reason : "";
    }
    call.add_shape_to_kind();
    return add(number, call, /*by_shape=*/true);
  }

  std::list<Batch>& all() { return batches_; }

 private:
  Batch* make(py::handle answer) {
    const auto [prepared, stand_ins] = answer.cast<std::pair<py::capsule, py::tuple>>();
    Items items;
    for (const py::handle item : stand_ins) items.push_back(tensor_in(item.ptr()));
    return &batches_.emplace_back(from_opaque<PreparedCall>(prepared), items);
  }

  py::handle prepare_;
  std::map<Kind, Batch*> by_kind_;  // Null for a kind that depends on the shapes.
  std::list<Batch> batches_;
};

bool writes_what_another_uses(std::list<Batch>& batches) {
  std::vector<MemoryRange> ranges;
  for (Batch& batch : batches) batch.find_memory(/*of_written=*/true, ranges);
  const bool writes = !ranges.empty();
  for (Batch& batch : batches) batch.find_memory(/*of_written=*/false, ranges);
  if (!writes) return false;
  std::ranges::sort(ranges, {}, &MemoryRange::begin);
  uintptr_t end_of_any = 0, end_of_written = 0;
  for (const MemoryRange& range : ranges) {
    if (range.begin < (range.is_written ? end_of_any : end_of_written)) return true;
    end_of_any = std::max(end_of_any, range.end);
    if (range.is_written) end_of_written = range.end;
  }
  return false;
}

}  // namespace

std::pair<size_t, bool> run_lists(const py::tuple& lists, size_t start, py::handle prepare,
                                  py::list results, bool stacks) {
  const size_t count = results.size();
  for (const py::handle list : lists) {
    TORCH_CHECK_TYPE(PyTuple_Check(list.ptr()) && py::len(list) == count, "expected equal tuples");
  }
  const auto decline = [](Reason reason) { report_routed_fallback(kForeachOp, reason); };
  if (const Reason reason = check_modes()) return decline(reason), std::pair(count, false);

  Batches batches(prepare);
  size_t stop = start;
  for (Call call; stop < count; ++stop) {
    const Reason of_items = call.read(lists, stop);
    const std::string reason = of_items ? of_items : batches.add(stop, call);
    if (reason.empty()) continue;
    decline(reason.c_str());
    break;
  }
  std::list<Batch>& all = batches.all();
  all.remove_if(std::mem_fn(&Batch::is_empty));
  if (writes_what_another_uses(all)) {
    return decline("a tensor that is written overlaps another"), std::pair(stop, false);
  }
  {
    const py::gil_scoped_release unlocked;
    const ProfiledStep profiled(kForeachOp);
    for (Batch& batch : all) batch.run(kForeachOp);
  }
  for (const Batch& batch : all) batch.put_results(results, stacks);
  return {stop, true};
}

}  // namespace fastops::fused
