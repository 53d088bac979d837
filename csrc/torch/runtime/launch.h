// Calling the kernel library with torch's tensors, stream and memory.
#pragma once

#include <exception>

#include "runtime/allocate.h"
#include "runtime/dtypes.h"
#include "runtime/observe.h"

namespace fastops {

// One call into the library. Its device is current, and its scratch memory lent, while this lives.
class LibraryCall final : Scratch, Specializer {
 public:
  explicit LibraryCall(c10::Device where);

  const Context& context() const { return context_; }

  // Raises the call's error, or reports what ran, or returns why nothing did.
  Reason finish(Step step, Status status) const;

 private:
  LibraryCall(c10::Device where, Gpu gpu);

  void* allocate(int64_t bytes) noexcept override;
  Reason find(const KernelSource& source, const void** kernel) noexcept override;

  c10::Device where_;
  device::Guard guard_;
  std::optional<Report> report_;
  Context context_;
  c10::SmallVector<c10::DataPtr, 4> scratch_;
  std::exception_ptr error_;  // Exceptions do not pass through the library.
};

inline TensorView view_of(const at::Tensor& tensor, const void* data) {
  return {
      const_cast<void*>(data),        dtype_of(tensor),      static_cast<int>(tensor.itemsize()),
      static_cast<int>(tensor.dim()), tensor.sizes().data(), tensor.strides().data()};
}

template <typename Argument>
decltype(auto) for_library(const Argument& argument) {
  if constexpr (std::is_same_v<Argument, at::Tensor>) {
    return argument.defined() ? view_of(argument, argument.const_data_ptr()) : TensorView();
  } else {
    return argument;
  }
}

template <typename Argument>
bool is_elsewhere(const Argument& argument, c10::Device where) {
  if constexpr (std::is_same_v<Argument, at::Tensor>) {
    return argument.defined() && argument.device() != where;
  } else {
    return false;
  }
}

// Calls a function of kernels/api.h, and returns a reason if it declined. Any other tensor than
// `out` that the function writes must be new.
template <typename Kernel, typename... Arguments>
Reason launch(Step step, Kernel kernel, const at::Tensor& out, const Arguments&... arguments) {
  const c10::Device where = out.device();
  if ((is_elsewhere(arguments, where) || ...)) return kDifferentDevices;
  // The output comes first: asking to write may move a copy-on-write tensor that is also an input.
  const TensorView written = view_of(out, writable_data(out));
  LibraryCall call(where);
  return call.finish(step, kernel(call.context(), written, for_library(arguments)...));
}

// The whole of a step that writes a new tensor and needs nothing else.
template <typename Kernel, typename... Arguments>
Outcome launch_into(Step step, Kernel kernel, at::Tensor out, const Arguments&... arguments) {
  if (const Reason reason = launch(step, kernel, out, arguments...)) return reason;
  return out;
}

}  // namespace fastops
