#include "runtime/launch.h"

#include "runtime/gpus.h"
#include "runtime/specialized.h"

namespace fastops {

LibraryCall::LibraryCall(c10::Device where) : LibraryCall(where, known_gpu(where)) {}

LibraryCall::LibraryCall(c10::Device where, Gpu gpu)
    : where_(where),
      guard_(where),
      context_{.stream = device::current_stream(where),
               .sm_count = gpu.sm_count,
               .shared_bytes_per_sm = gpu.shared_bytes_per_sm,
               .may_overlap_launches = gpu.may_overlap_launches,
               .max_blocks = block_limit,
               .flat_threads = flat_threads,
               .overrides = kernel_overrides,
               .scratch = this,
               .report = listener.load() ? &report_.emplace() : nullptr,
               .specializer = specializes ? static_cast<Specializer*>(this) : nullptr} {
  least_elements = least_specialized_elements;
}

void* LibraryCall::allocate(int64_t bytes) noexcept {
  try {
    return scratch_.emplace_back(device::allocate_bytes(bytes)).get();
  } catch (...) {
    error_ = std::current_exception();
    return nullptr;
  }
}

Reason LibraryCall::find(const KernelSource& source, const void** kernel) noexcept {
  try {
    return find_specialized(where_, source, kernel);
  } catch (...) {
    error_ = std::current_exception();
    return "compiling was interrupted";
  }
}

Reason LibraryCall::finish(Step step, Status status) const {
  if (error_) std::rethrow_exception(error_);
  throw_if_failed(status);
  if (!status.declined && report_) report_kernel(step, *report_);
  return status.declined;
}

}  // namespace fastops
