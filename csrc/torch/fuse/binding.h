// A Schedule with all of its sizes and numbers known: what a call runs, with no help from Python.
#pragma once

#include <map>
#include <mutex>

#include "fuse/schedule.h"

namespace fastops::fused {

using Tensors = c10::SmallVector<at::Tensor, 8>;

enum AddendDType : char { kAsItsEdge, kFloat16Addend, kBFloat16Addend };

// What one run of backward is given and asked for. Each string has a flag for each of a kind, and
// as a rule is short enough to need no allocation.
struct Request {
  std::string runs;           // The nodes.
  std::string has_gradient;   // The outputs of those that run.
  std::string addend_counts;  // The edges, with a number for each. See handoff.h.
  std::string addend_dtypes;  // The addends, with an AddendDType for each.
  std::string is_needed;      // The edges.
  std::string is_tracked;     // Backward's own inputs: saved tensors, gradients, then addends.

  auto operator<=>(const Request&) const = default;

  py::tuple for_python() const;
};

class Binding;
using SharedBinding = std::shared_ptr<const Binding>;

class Binding {
 public:
  // `source` is the Python object that makes the backward, and the results that are not plain.
  // Each of `backwards` has the fields of a Request, and then its Binding.
  Binding(std::shared_ptr<const Schedule> schedule, const py::list& numbers, py::object source,
          const py::list& backwards);
  ~Binding();

  const Schedule& schedule() const { return *schedule_; }
  py::handle source() const { return source_; }

  // Whether these are inputs that the schedule can take. Nothing is written if they are not.
  Reason check(const Tensors& inputs) const;

  // Appends the inputs that it draws, and the tensors that it makes.
  void run(Step step, Tensors& tensors) const;

  // With no address.
  fuse::Operand operand_of(const Access& access) const;
  // It refers to `steps`, which this fills in.
  fuse::Program program_of(const Kernel& kernel, fuse::Step (&steps)[fuse::kMaxSteps]) const;

  // Takes the GIL only for a request that is new. Null if it could not be scheduled.
  SharedBinding backward(const Request& request) const;

 private:
  struct Number {
    int64_t integer;
    double real;
  };

  at::DimVector integers(const std::vector<Ref>& refs) const;
  // In elements. This looks at the access's tensor only if that is an input.
  int64_t distance_of(const Term& term, const Access& access, const Tensors& tensors) const;
  bool has_too_wide_a_row(const Kernel& kernel, const Tensors& inputs) const;
  at::Tensor allocate(TensorId id, c10::Device where) const;
  void fill(Step step, const Draw& draw, const at::Tensor& out) const;
  void launch_kernel(Step step, const Kernel& kernel, const Tensors& tensors) const;

  std::shared_ptr<const Schedule> schedule_;
  std::vector<Number> numbers_;
  py::object source_;

  mutable std::mutex mutex_;
  mutable std::map<Request, SharedBinding> backwards_;
};

}  // namespace fastops::fused
