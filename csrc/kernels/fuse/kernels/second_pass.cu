// Adds the channels kernel's partial sums. The reduction engine would take a launch for each
// output, and a norm has up to four.
#include "kernels/core/driver.cuh"
#include "kernels/core/vec.cuh"
#include "kernels/fuse/kernels/launch.h"
#include "kernels/fuse/thread/addressing.cuh"
#include "kernels/fuse/thread/group_sum.cuh"

namespace fastops::fuse {

constexpr int kSecondPassThreads = 256;

struct SecondPassParams {
  struct Output {
    Output() = default;
    Output(const PartialRows& rows, int first_block)
        : partials(rows.partials.data),
          data(first_element(rows.output)),
          are_doubles(rows.partials.width == 8),
          dtype(rows.output.reduction.dtype),
          scale(rows.output.reduction.scale),
          count(rows.layout.numel()),
          terms(rows.terms),
          threads(std::min<int>(ceil_power_of_two(ceil_div(terms, kTermsPerThread)),
                                kSecondPassThreads)),
          first_block(first_block),
          end_block(first_block + ceil_div(count, kSecondPassThreads / threads)),
          addressing(rows.layout) {}

    const void* partials;
    void* data;
    bool are_doubles;
    DType dtype;
    double scale;
    int count, terms;
    int threads;  // For each of its elements.
    int first_block, end_block;
    Addressing addressing;
  };

  static constexpr int kTermsPerThread = 4;

  int blocks = 0;
  Output outputs[kMaxTensors];
};

template <typename T>
FASTOPS_DEVICE void store_as(void* data, int offset, double value) {
  Vec<T, 1>::generate([&](int) -> Math<T> { return value; }).store(static_cast<T*>(data) + offset);
}

__global__ void __launch_bounds__(kSecondPassThreads)
    add_partial_sums(const __grid_constant__ SecondPassParams params) {
  for (int block = blockIdx.x, k = 0; block < params.blocks; block += gridDim.x) {
    while (block >= params.outputs[k].end_block) ++k;
    const SecondPassParams::Output& out = params.outputs[k];
    const int element =
        ((block - out.first_block) * kSecondPassThreads + threadIdx.x) / out.threads;
    const int member = threadIdx.x % out.threads, terms = element < out.count ? out.terms : 0;
    int offsets[] = {element};
    out.addressing.find(offsets);
    // As late as possible: this kernel starts while the one that writes its terms still runs.
    wait_for_previous_kernel();
    let_next_kernel_start();
    const auto add_up = [&](const auto* partials) {
      double sum = 0;
#pragma unroll SecondPassParams::kTermsPerThread
      for (int i = member; i < terms; i += out.threads) sum += partials[element * terms + i];
      return sum;
    };
    const double own = out.are_doubles ? add_up(static_cast<const double*>(out.partials))
                                       : add_up(static_cast<const float*>(out.partials));
    const double sum = group_sum(own, threadIdx.x, out.threads, shared_memory<double>());
    if (member > 0 || element >= out.count) continue;
    const auto store = [&]<typename T>(T) { store_as<T>(out.data, offsets[0], sum * out.scale); };
    if (out.dtype == DType::kFloat64) store(double{});
    if (out.dtype == DType::kFloat32) store(float{});
    if (out.dtype == DType::kBFloat16) store(BFloat16{});
    if (out.dtype == DType::kFloat16) store(Half{});
  }
}

Status launch_second_pass(std::span<const Partials> pending, const Context& context) {
  SecondPassParams params;
  for (size_t k = 0; k < pending.size(); ++k) {
    params.outputs[k] = {pending[k].as_rows(), params.blocks};
    params.blocks = params.outputs[k].end_block;
  }
  const Grid grid{params.blocks, kSecondPassThreads,
                  kSecondPassThreads / kWarpSize * sizeof(double),
                  /*overlaps_previous=*/true};
  return launch(add_partial_sums, grid, context, params);
}

}  // namespace fastops::fuse
