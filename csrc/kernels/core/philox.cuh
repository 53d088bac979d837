// Philox4x32-10 (Salmon et al., 2011), the generator behind PyTorch's random numbers on CUDA.
#pragma once

#include "kernels/core/call.h"
#include "kernels/core/platform.cuh"

namespace fastops {

// Any draw can be computed directly, so a thread can make the numbers of any other.
class Philox {
 public:
  static constexpr int kWords = 4;  // Of one draw.

  struct Draw {
    uint32_t words[kWords];
  };

  FASTOPS_DEVICE explicit Philox(const PhiloxState& state)
      : seed_(state.seed + (state.graph_seed ? *state.graph_seed : 0)),
        first_draw_((state.offset + (state.graph_offset ? *state.graph_offset : 0)) / kWords) {}

  // What call `number` of curand4() gives, after curand_init(seed, subsequence, offset).
  FASTOPS_DEVICE Draw draw(uint32_t subsequence, uint64_t number) const {
    const uint64_t counter = first_draw_ + number;
    uint32_t key_0 = seed_, key_1 = seed_ >> 32;
    Draw x{static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32), subsequence, 0};
#pragma unroll
    for (int round = 0; round < 10; ++round) {
      uint32_t high_0, high_1;
      const uint32_t low_0 = multiply_wide(x.words[0], kMultiplier0, &high_0);
      const uint32_t low_1 = multiply_wide(x.words[2], kMultiplier1, &high_1);
      x = {high_1 ^ x.words[1] ^ key_0, low_1, high_0 ^ x.words[3] ^ key_1, low_0};
      key_0 += kKeyStep0;
      key_1 += kKeyStep1;
    }
    return x;
  }

 private:
  static constexpr uint32_t kMultiplier0 = 0xd2511f53, kMultiplier1 = 0xcd9e8d57;
  static constexpr uint32_t kKeyStep0 = 0x9e3779b9, kKeyStep1 = 0xbb67ae85;

  uint64_t seed_, first_draw_;
};

}  // namespace fastops
