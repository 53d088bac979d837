#include "fuse/binding.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include "autograd/checks.h"
#include "autograd/function.h"
#include "python/callback.h"
#include "python/opaque.h"
#include "runtime/gpus.h"
#include "runtime/launch.h"
#include "runtime/random.h"
#include "runtime/torch_rules.h"

namespace fastops::fused {

py::tuple Request::for_python() const {
  return py::make_tuple(py::bytes(runs), py::bytes(has_gradient), py::bytes(addend_counts),
                        py::bytes(addend_dtypes), py::bytes(is_needed), py::bytes(is_tracked));
}

Binding::Binding(std::shared_ptr<const Schedule> schedule, const py::list& numbers,
                 py::object source, const py::list& backwards)
    : schedule_(std::move(schedule)), source_(std::move(source)) {
  numbers_.reserve(numbers.size());
  for (const py::handle number : numbers) {
    int overflow;  // Only a number that no launch uses can be too large.
    const bool is_integer = PyLong_Check(number.ptr());
    numbers_.push_back({is_integer ? PyLong_AsLongLongAndOverflow(number.ptr(), &overflow) : 0,
                        number.cast<double>()});
  }
  using Flags = std::string;
  for (const py::handle known : backwards) {
    const auto [runs, has_gradient, addend_counts, addend_dtypes, is_needed, is_tracked, binding] =
        known.cast<std::tuple<Flags, Flags, Flags, Flags, Flags, Flags, py::capsule>>();
    backwards_[{runs, has_gradient, addend_counts, addend_dtypes, is_needed, is_tracked}] =
        from_opaque<SharedBinding>(binding);
  }
}

Binding::~Binding() {
  // The last owner may be an autograd node, on any thread and at any time.
  if (!Py_IsInitialized()) {
    source_.release();
    return;
  }
  const py::gil_scoped_acquire locked;
  source_ = py::object();
}

at::DimVector Binding::integers(const std::vector<Ref>& refs) const {
  at::DimVector values;
  for (const Ref ref : refs) values.push_back(numbers_[ref].integer);
  return values;
}

int64_t Binding::distance_of(const Term& term, const Access& access, const Tensors& tensors) const {
  const int64_t unit = term.dim == Term::kMemory ? 1 : tensors[*access.tensor].strides()[term.dim];
  return numbers_[term.step].integer * unit;
}

// A row that stays on chip cannot be split into pieces.
bool Binding::has_too_wide_a_row(const Kernel& kernel, const Tensors& inputs) const {
  return kernel.has_whole_rows && std::ranges::any_of(kernel.accesses, [&](const Access& access) {
           int64_t extent = 1;
           for (const Term& term : access.terms) {
             if (term.axis == Term::kStart || !(kernel.row_axes >> term.axis & 1)) continue;
             const int64_t size = numbers_[kernel.sizes[term.axis]].integer;
             extent += (size - 1) * distance_of(term, access, inputs);
           }
           return extent > fuse::kMaxWholeRowExtent;
         });
}

Reason Binding::check(const Tensors& inputs) const {
  for (TensorId id = 0; id < schedule_->given_count(); ++id) {
    const at::Tensor& input = inputs[id];
    const TensorSpec& spec = schedule_->tensors[id];
    if (input.scalar_type() != spec.dtype || !input.sizes().equals(integers(spec.sizes))) {
      return kHookChangedInput;
    }
    if (input.device() != inputs[0].device()) return kDifferentDevices;
    if (reinterpret_cast<uintptr_t>(input.const_data_ptr()) % input.itemsize()) return kMisaligned;
  }
  for (const TensorId id : schedule_->reordered_inputs) {
    if (const Reason reason = check_any_gradient_strides(inputs[id])) return reason;
  }
  for (const Draw& draw : schedule_->draws) {
    if (!draw.aligned_input) continue;
    const at::Tensor& input = inputs[*draw.aligned_input];
    const int64_t alignment = numbers_[draw.vec_size].integer * input.itemsize();
    if (reinterpret_cast<uintptr_t>(input.const_data_ptr()) % alignment) {
      return "dropout's input is not aligned to a vector";
    }
  }
  if (schedule_->is_wide && !known_gpu(inputs[0].device()).takes_large_parameters) {
    return "64-bit arithmetic needs a driver of version 530 or later";
  }
  for (const Kernel& kernel : schedule_->kernels) {
    if (has_too_wide_a_row(kernel, inputs)) return "a row spans 2^31 elements or more";
  }
  for (const auto& [id, count] : schedule_->writes) {
    if (id >= schedule_->input_count) continue;
    const bool records_grad = schedule_->is_tracked_result(id);
    // A write under no_grad() inside the function is allowed what one outside would be.
    const c10::AutoGradMode mode(records_grad);
    if (const Reason reason = check_writable(inputs[id], records_grad)) return reason;
    // Asking to write moves a copy-on-write tensor away from the one that it was copied from.
    const TensorView written = view_of(inputs[id], writable_data(inputs[id]));
    if (may_overlap_itself(written)) return "a tensor that is written may overlap itself";
    for (TensorId other = 0; other < schedule_->given_count(); ++other) {
      if (other != id && may_overlap(written, for_library(inputs[other]))) {
        return "a tensor that is written may overlap another";
      }
    }
  }
  return nullptr;
}

fuse::Operand Binding::operand_of(const Access& access) const {
  fuse::Operand operand{.width = access.is_bits ? 0 : width_of(access.reduction.dtype),
                        .slot = access.slot,
                        .is_output = access.is_output,
                        .owns_slot = access.owns_slot,
                        .is_per_row = access.is_per_row,
                        .part = access.part,
                        .reduction = access.reduction};
  operand.reduction.scale = numbers_[access.scale].real;
  return operand;
}

fuse::Program Binding::program_of(const Kernel& kernel,
                                  fuse::Step (&steps)[fuse::kMaxSteps]) const {
  int count = 0;
  for (const Instruction& instruction : kernel.instructions) {
    const auto constant = [&](Ref ref) {
      return is_integer(instruction.step.type) ? fuse::Constant{.integer = numbers_[ref].integer}
                                               : fuse::Constant{.real = numbers_[ref].real};
    };
    steps[count] = instruction.step;
    steps[count].a = constant(instruction.a);
    steps[count++].b = constant(instruction.b);
  }
  return {
      steps, count, kernel.slot_bytes, kernel.row_slot_bytes, kernel.loops, kernel.has_channels};
}

void Binding::launch_kernel(Step step, const Kernel& kernel, const Tensors& tensors) const {
  fuse::Axis axes[fuse::kMaxAxes];
  int axis_count = 0;
  for (const Ref size : kernel.sizes) axes[axis_count++] = {numbers_[size].integer};
  fuse::Operand operands[fuse::kMaxTensors];
  int operand_count = 0;
  for (const Access& access : kernel.accesses) {
    const int k = operand_count++;
    fuse::Operand& operand = operands[k];
    operand = operand_of(access);
    if (access.tensor) {
      const at::Tensor& tensor = tensors[*access.tensor];
      operand.data =
          access.is_output ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr());
    }
    for (const Term& term : access.terms) {
      (term.axis == Term::kStart ? operand.offset : axes[term.axis].stride[k]) +=
          distance_of(term, access, tensors);
    }
  }

  fuse::Step steps[fuse::kMaxSteps];
  const fuse::Program program = program_of(kernel, steps);
  LibraryCall call(tensors[0].device());
  const fuse::Launch launch{axis_count,           axes, operand_count, operands, kernel.row_axes,
                            kernel.has_whole_rows};
  const Reason declined =
      call.finish(step, kernels::evaluate(call.context(), launch, program, torch_rules::kCasts));
  TORCH_INTERNAL_ASSERT(!declined, declined);  // Lack of memory has been raised as such.
}

at::Tensor Binding::allocate(TensorId id, c10::Device where) const {
  const TensorSpec& spec = schedule_->tensors[id];
  at::Tensor tensor =
      device::allocate(integers(spec.sizes), integers(spec.strides), spec.dtype, where);
  if (numbers_[spec.starts_at_zero].integer) {
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    tensor.zero_();
  }
  return tensor;
}

void Binding::fill(Step step, const Draw& draw, const at::Tensor& out) const {
  const double probability = numbers_[draw.probability].real;
  if (const int vec_size = numbers_[draw.vec_size].integer) {
    return draw_dropout_mask(step, out, numbers_[draw.numel].integer, vec_size, probability);
  }
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  out.bernoulli_(probability);
}

void Binding::run(Step step, Tensors& tensors) const {
  for (const Draw& draw : schedule_->draws) {
    tensors.push_back(allocate(tensors.size(), tensors[0].device()));
    fill(step, draw, tensors.back());
  }
  tensors.resize(schedule_->tensors.size());
  for (const Kernel& kernel : schedule_->kernels) {
    for (const TensorId id : kernel.makes) tensors[id] = allocate(id, tensors[0].device());
    launch_kernel(step, kernel, tensors);
    for (const TensorId id : kernel.frees) tensors[id].reset();
  }
  // These share a version counter too, so autograd sees a write through either.
  for (const auto& [id, other] : schedule_->aliases) tensors[id] = tensors[other].tensor_data();
  for (const auto& [id, count] : schedule_->writes) {
    // Giving an input a new history counts as one write.
    const bool is_rebased = id < schedule_->input_count && schedule_->is_tracked_result(id);
    for (int i = is_rebased; i < count; ++i) mark_written(tensors[id]);
  }
}

SharedBinding Binding::backward(const Request& request) const {
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = backwards_.find(request); known != backwards_.end())
      return known->second;
  }
  const auto made = call_python([&] {
    const py::object binding = source_.attr("backward")(request.for_python());
    return binding.is_none() ? nullptr : from_opaque<SharedBinding>(binding);
  });
  const std::lock_guard lock(mutex_);
  return backwards_.try_emplace(request, made).first->second;
}

}  // namespace fastops::fused
