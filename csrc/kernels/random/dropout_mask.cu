// The mask that PyTorch's dropout kernel would draw, as packed bits.
//
// That kernel's grid sweeps the tensor, and each thread has a subsequence of its own. A thread here
// makes one byte of every sweep, and so stands for as many of those as have elements in it:
//
//     vec_size   threads in a byte   what each of those draws
//     8          1                   twice in a sweep
//     4          2                   once in a sweep
//     2          4                   once in a sweep, and half goes unused
//     1          8                   once in four sweeps
#include "kernels/api.h"
#include "kernels/core/driver.cuh"
#include "kernels/core/philox.cuh"
#include "kernels/core/report.h"

namespace fastops::kernels {
namespace {

constexpr int kMaskThreads = 256;

struct MaskParams {
  uint8_t* bytes;
  int64_t byte_count;
  int bytes_per_sweep;
  uint32_t threshold;
  PhiloxState state;
};

// An element is kept if cuRAND's uniform float for its word is below `probability`. That float
// grows with the word, and is 1 for the last, so this finds the first word that is not kept.
uint32_t threshold_for(double probability) {
  uint32_t low = 0, high = UINT32_MAX;
  while (low < high) {
    const uint32_t middle = low + (high - low) / 2;
    const float uniform = static_cast<float>(middle) * 0x1p-32f + 0x1p-33f;
    uniform < probability ? low = middle + 1 : high = middle;
  }
  return low;
}

}  // namespace

template <int kVecSize>
__global__ void __launch_bounds__(kMaskThreads)
    draw_dropout_mask(const __grid_constant__ MaskParams params) {
  constexpr int kSweeps = kVecSize == 1 ? Philox::kWords : 1;  // In one iteration.
  constexpr int kBitsPerDraw = kVecSize < Philox::kWords ? kVecSize : Philox::kWords;
  const Philox philox(params.state);
  const int64_t stride = params.bytes_per_sweep;
  for (int column = blockIdx.x * kMaskThreads + threadIdx.x; column < stride;
       column += gridDim.x * kMaskThreads) {
    uint64_t first_draw = 0;
#pragma unroll 1
    for (int64_t place = column; place < params.byte_count; place += kSweeps * stride) {
      uint32_t bytes[kSweeps] = {};
#pragma unroll
      for (int bit = 0; bit < 8; bit += kBitsPerDraw) {
        const Philox::Draw draw = philox.draw(column * (8 / kVecSize) + bit / kVecSize,
                                              first_draw + bit % kVecSize / kBitsPerDraw);
#pragma unroll
        for (int word = 0; word < kSweeps * kBitsPerDraw; ++word) {
          if (draw.words[word] < params.threshold)
            bytes[word / kBitsPerDraw] |= 1 << (bit + word % kBitsPerDraw);
        }
      }
#pragma unroll
      for (int sweep = 0; sweep < kSweeps; ++sweep) {
        const int64_t own = place + sweep * stride;
        if (own < params.byte_count) params.bytes[own] = bytes[sweep];
      }
      first_draw += kVecSize / kBitsPerDraw;
    }
  }
}

Status dropout_mask(const Context& context, const TensorView& bits, const Dropout& dropout) {
  const int vec_size = dropout.vec_size;
  const MaskParams params{static_cast<uint8_t*>(bits.data), bits.numel(),
                          dropout.threads * vec_size / 8, threshold_for(dropout.keep_probability),
                          dropout.state};
  const int64_t columns = std::min<int64_t>(params.bytes_per_sweep, params.byte_count);
  const Grid grid{ceil_div<int64_t>(columns, kMaskThreads), kMaskThreads};
  if (context.report) {
    write_report(context, "dropout_mask", "vec_size=" + std::to_string(vec_size), grid);
  }
  const auto kernel = vec_size == 8   ? draw_dropout_mask<8>
                      : vec_size == 4 ? draw_dropout_mask<4>
                      : vec_size == 2 ? draw_dropout_mask<2>
                                      : draw_dropout_mask<1>;
  return launch(kernel, grid, context, params);
}

}  // namespace fastops::kernels
