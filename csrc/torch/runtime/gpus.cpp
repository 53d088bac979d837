#include "runtime/gpus.h"

#include <array>
#include <atomic>

#include "kernels/api.h"
#include "runtime/device.h"

namespace fastops {
namespace {

int probe(c10::Device where) {
  const device::Guard guard(where);
  int count = 0;
  device::check(kernels::count_usable_sms(&count).cuda_error);
  if (count > 0) return count;
  TORCH_WARN("fastops was built with no code for ", where, ", so PyTorch runs its ops there. ",
             "Add that GPU to TORCH_CUDA_ARCH_LIST and rebuild; `python -m fastops` shows how.");
  return 0;
}

}  // namespace

int sm_count(c10::Device where) {
  // One more than the count, so that 0 can mean "not asked yet".
  static std::array<std::atomic<int>, 256> known{};
  std::atomic<int>& entry = known[static_cast<uint8_t>(where.index())];
  if (entry == 0) entry = probe(where) + 1;
  return entry - 1;
}

}  // namespace fastops
