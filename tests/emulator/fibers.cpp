#include "fibers.h"

#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

namespace emulator {

Index threadIdx, blockIdx, blockDim, gridDim;
bool has_failed_assertion = false;

namespace {

constexpr int kWarpSize = 32;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kStackBytes = 128 * 1024;
constexpr int kGuardBytes = 0;  // The sanitizer's own guard catches reads too.
#else
constexpr size_t kStackBytes = 64 * 1024;
constexpr int kGuardBytes = 64;
#endif
constexpr unsigned char kPoison = 0xff;  // NaN in every float type.

struct Fiber {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
};

struct Barrier {
  std::vector<Fiber*> waiting;
};

struct Warp {
  Barrier barrier;
  unsigned exchanges = 0;
  uint64_t values[2][kWarpSize];  // Two sets, since a fast lane starts the next exchange early.
};

struct Block {
  const std::function<void()>& kernel;
  bool reversed;
  unsigned started = 0, finished = 0, fibers_used = 0;
  Fiber* current = nullptr;
  std::vector<Fiber*> runnable;
  Barrier barrier;
  std::vector<Warp> warps;
  std::vector<unsigned char> shared;
};

std::deque<Fiber> fibers;
ucontext_t scheduler;
Block* block;

// A fiber runs one thread after another until one must wait, so most kernels never switch.
void run_threads() {
  while (block->started < blockDim.x) {
    const unsigned turn = block->started++;
    threadIdx.x = block->reversed ? blockDim.x - 1 - turn : turn;
    block->kernel();
    ++block->finished;
  }
}

Fiber* new_fiber() {
  if (block->fibers_used == fibers.size()) fibers.emplace_back();
  Fiber& fiber = fibers[block->fibers_used++];
  getcontext(&fiber.context);
  fiber.context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
  fiber.context.uc_link = &scheduler;
  makecontext(&fiber.context, run_threads, 0);
  return &fiber;
}

// Returns whether the caller was the last of `count` to arrive.
bool wait_at(Barrier& barrier, unsigned count) {
  if (barrier.waiting.size() + 1 == count) {
    block->runnable.insert(block->runnable.end(), barrier.waiting.begin(), barrier.waiting.end());
    barrier.waiting.clear();
    return true;
  }
  const Index self = threadIdx;
  barrier.waiting.push_back(block->current);
  swapcontext(&block->current->context, &scheduler);
  threadIdx = self;
  return false;
}

void run_block(const std::function<void()>& kernel, int shared_bytes, bool reversed) {
  Block state{kernel, reversed};
  state.warps.resize(blockDim.x / kWarpSize);
  state.shared.assign(shared_bytes + kGuardBytes, kPoison);
  block = &state;
  while (state.finished < blockDim.x) {
    // Threads that can go on come before new ones, so that warps drift as far apart as they may.
    if (!state.runnable.empty()) {
      state.current = state.runnable.back();
      state.runnable.pop_back();
    } else if (state.started < blockDim.x) {
      state.current = new_fiber();
    } else {
      fail("not every thread reached a barrier or shuffle");
    }
    swapcontext(&scheduler, &state.current->context);
  }
  if (std::count(state.shared.end() - kGuardBytes, state.shared.end(), kPoison) != kGuardBytes) {
    fail("write past the end of shared memory");
  }
}

}  // namespace

void run_grid(int blocks, int threads, int shared_bytes, const std::function<void()>& kernel) {
  static std::mutex one_grid_at_a_time;
  const std::lock_guard lock(one_grid_at_a_time);
  // The order flips from block to block and from launch to launch, so a missing barrier shows.
  static unsigned launches = 0;
  ++launches;
  gridDim.x = blocks;
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    run_block(kernel, shared_bytes, (launches + blockIdx.x) % 2);
  }
}

void* shared_memory() { return block->shared.data(); }

void sync_block() { wait_at(block->barrier, blockDim.x); }

uint64_t exchange_in_warp(uint64_t value, int lane_mask) {
  Warp& warp = block->warps[threadIdx.x / kWarpSize];
  uint64_t* values = warp.values[warp.exchanges % 2];
  const int lane = threadIdx.x % kWarpSize;
  values[lane] = value;
  if (wait_at(warp.barrier, kWarpSize)) ++warp.exchanges;
  return values[lane ^ lane_mask];
}

void fail(const char* message) {
  std::fprintf(stderr, "emulator: %s (block %u, thread %u)\n", message, blockIdx.x, threadIdx.x);
  std::abort();
}

}  // namespace emulator
