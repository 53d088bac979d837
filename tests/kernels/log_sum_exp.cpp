// A monoid that no op has, for test_monoids.py: the online logsumexp of softmax kernels.
#include <cmath>
#include <cstdlib>
#include <memory>
#include <vector>

#include "kernels/reduce/run.cuh"

namespace {

using namespace fastops;

struct LogSumExp {
  struct alignas(8) Value {
    float peak, sum;  // The sum is of exp(x - peak).
  };

  static Value identity() { return {-INFINITY, 0}; }
  static Value combine(Value a, Value b) {
    const float peak = std::max(a.peak, b.peak);
    if (peak == -INFINITY) return identity();
    return {peak, a.sum * std::exp(a.peak - peak) + b.sum * std::exp(b.peak - peak)};
  }
  static float finalize(Value value) { return value.peak + std::log(value.sum); }
};

struct Functor {
  using In = float;
  using Monoid = LogSumExp;
  static constexpr reduce::Traits kTraits{};

  Monoid::Value operator()(float x) const { return {x, 1}; }
};

struct Heap final : Scratch {
  std::vector<std::unique_ptr<char[]>> blocks;
  void* allocate(int64_t bytes) noexcept override {
    return blocks.emplace_back(new char[bytes]).get();
  }
};

}  // namespace

// Over dimension 1 of a contiguous tensor of three. Returns what ran.
extern "C" __attribute__((visibility("default"))) const char* log_sum_exp(float* out, float* x,
                                                                          const int64_t* sizes) {
  const int64_t strides[] = {sizes[1] * sizes[2], sizes[2], 1};
  const int64_t out_sizes[] = {sizes[0], sizes[2]}, out_strides[] = {sizes[2], 1};
  const reduce::Problem problem({out, DType::kFloat32, 4, 2, out_sizes, out_strides},
                                {x, DType::kFloat32, 4, 3, sizes, strides}, 0b010,
                                reduce::Result::kOther);
  Heap heap;
  Report report;
  const Context context{.sm_count = 2, .max_blocks = 64, .scratch = &heap, .report = &report};
  const Status status = reduce::run(Functor{}, problem, context);
  static std::string text;
  text = status.ok() ? std::string(report.kernel) + " " + report.plan : "failed";
  return text.c_str();
}
