// Runs a grid on one CPU thread: blocks in turn, and a block's threads as fibers.
#pragma once

#include <cstdint>
#include <functional>

// Specialized kernels are in libraries of their own, and share all of this.
#pragma GCC visibility push(default)

namespace emulator {

struct Index {
  unsigned x;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;
extern bool has_failed_assertion;

void run_grid(int blocks, int threads, int shared_bytes, const std::function<void()>& kernel);

void* shared_memory();
void sync_block();
uint64_t exchange_in_warp(uint64_t value, int lane_mask);

[[noreturn]] void fail(const char* message);

}  // namespace emulator

#pragma GCC visibility pop
