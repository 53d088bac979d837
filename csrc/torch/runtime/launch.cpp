#include "runtime/launch.h"

#include "runtime/gpus.h"

namespace fastops {

LibraryCall::LibraryCall(c10::Device where) : LibraryCall(where, known_gpu(where)) {}

LibraryCall::LibraryCall(c10::Device where, Gpu gpu)
    : guard_(where),
      context_{.stream = device::current_stream(where),
               .sm_count = gpu.sm_count,
               .shared_bytes_per_sm = gpu.shared_bytes_per_sm,
               .may_overlap_launches = gpu.may_overlap_launches,
               .max_blocks = block_limit,
               .flat_threads = flat_threads,
               .overrides = kernel_overrides,
               .scratch = this,
               .report = listener.load() ? &report_.emplace() : nullptr} {}

void* LibraryCall::allocate(int64_t bytes) noexcept {
  try {
    return scratch_.emplace_back(device::allocate_bytes(bytes)).get();
  } catch (...) {
    scratch_error_ = std::current_exception();
    return nullptr;
  }
}

Reason LibraryCall::finish(Step step, Status status) const {
  if (scratch_error_) std::rethrow_exception(scratch_error_);
  throw_if_failed(status);
  if (!status.declined && report_) report_kernel(step, *report_);
  return status.declined;
}

}  // namespace fastops
