#include "runtime/random.h"

#include "runtime/gpus.h"

namespace fastops {
namespace {

PhiloxState philox_state_of(const at::PhiloxCudaState& state) {
  if (!state.captured_) return {state.seed_.val, state.offset_.val};
  return {0, state.offset_intragraph_, state.seed_.ptr, state.offset_.ptr};
}

}  // namespace

void draw_dropout_mask(Step step, const at::Tensor& bits, int64_t numel, int vec_size,
                       double keep_probability) {
  // PyTorch's grid has a thread for each element, up to as many as the GPU runs at once.
  constexpr int kBlockSize = 256, kWarpsPerBlock = 8, kWordsPerDraw = 4;
  const Gpu gpu = known_gpu(bits.device());
  const int64_t most_blocks = gpu.sm_count * (gpu.warps_per_sm / kWarpsPerBlock);
  const int threads = kBlockSize * std::min((numel - 1) / kBlockSize + 1, most_blocks);
  const int64_t draws = (numel - 1) / (threads * kWordsPerDraw) + 1;  // Whatever `vec_size` is.
  const PhiloxState state =
      philox_state_of(device::advance_generator(bits.device(), draws * kWordsPerDraw));
  const Reason declined = launch(step, kernels::dropout_mask, bits,
                                 kernels::Dropout{keep_probability, threads, vec_size, state});
  TORCH_INTERNAL_ASSERT(!declined, declined);
}

}  // namespace fastops
