// What the library's API takes and returns. These are plain structs, with no standard containers
// and no exceptions, so the caller need not be built with the library's compiler.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/overrides.h"

namespace fastops {

// A tensor on the current GPU. Sizes and strides count elements, and run from the slowest
// dimension.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::kOpaque;
  int width = 0;  // Bytes per element, or 0 for an optional tensor that is absent.
  int rank = 0;
  const int64_t* sizes = nullptr;
  const int64_t* strides = nullptr;

  bool is_present() const { return width > 0; }
  bool is_aligned() const { return (reinterpret_cast<uintptr_t>(data) & (width - 1)) == 0; }

  int64_t numel() const {
    int64_t product = 1;
    for (int d = 0; d < rank; ++d) product *= sizes[d];
    return product;
  }

  // The stride under broadcasting, along the dimension `from_end`; the last is 1.
  int64_t broadcast_stride(int from_end) const {
    const int d = rank - from_end;
    return d >= 0 && sizes[d] != 1 ? strides[d] : 0;
  }

  bool broadcasts_to(const TensorView& other) const {
    for (int from_end = 1; from_end <= rank; ++from_end) {
      const int64_t size = sizes[rank - from_end];
      if (from_end > other.rank || (size != 1 && size != other.sizes[other.rank - from_end])) {
        return false;
      }
    }
    return true;
  }
};

// Why a call was not taken, or null if it was.
using Reason = const char*;

constexpr Reason kUnsupportedDType = "there is no kernel for this dtype";
constexpr Reason kNoBroadcast = "the shapes do not broadcast";
constexpr Reason kTooManyDimensions = "the layout has too many dimensions";
constexpr Reason kMisaligned = "a tensor is not aligned to its element size";
constexpr Reason kNoScratch = "there is no memory for a temporary";

struct Status {
  Status(Reason declined = nullptr) : declined(declined) {}

  static Status from_cuda(int error) {
    Status status;
    status.cuda_error = error;
    return status;
  }

  bool ok() const { return !declined && !cuda_error; }

  Reason declined;     // A call that declines has written nothing.
  int cuda_error = 0;  // A cudaError_t.
};

// What keeps the kernels from running on a GPU.
enum class Obstacle : uint8_t {
  kNone,
  kOldDriver,
  kOldGpu,
  kNoCode,
  // For these, the library has PTX and no machine code.
  kPtxTooNew,
  kPtxCompilerOff,
  kPtxCompilerFailed,
};

// Packed into 8 bytes, so that the binding can keep it in a lock-free atomic.
struct alignas(8) Gpu {
  Obstacle obstacle = Obstacle::kNone;
  // These are known unless there is an obstacle.
  bool takes_large_parameters : 1 = false;  // Over 4 KB, as the evaluator's 64-bit kernels have.
  uint8_t warps_per_sm : 7 = 0;
  bool may_overlap_launches : 1 = false;  // See Grid.
  int16_t sm_count : 15 = 0;
  int shared_bytes_per_sm = 0;
};

// What ran, for people to read.
struct Report {
  const char* kernel = "none";  // As it stays if there was nothing to do.
  char plan[256] = "";
  // For the evaluator's kernels, if there is a Specializer.
  bool is_specialized = false;
  Reason why_not_specialized = nullptr;
};

// Lends memory on the current GPU, for work on the call's stream, until the call returns.
class Scratch {
 public:
  // Null if there is none.
  virtual void* allocate(int64_t bytes) noexcept = 0;

 protected:
  ~Scratch() = default;
};

// What to compile for a specialized kernel: `header`, with FASTOPS_SPECIALIZATION defined as the
// numbers. Equal sources give equal kernels.
struct KernelSource {
  const char *header, *name;  // String literals.
  const int* numbers;
  int count;
  bool calls_math_library;  // Whose results may change from one version of CUDA to the next.
};

// Has kernels that were compiled at run time, for the current GPU.
class Specializer {
 public:
  // Sets `kernel` to what load_kernel() made of this source, or says why there is none.
  virtual Reason find(const KernelSource& source, const void** kernel) noexcept = 0;

  int64_t least_elements;  // It is not asked about a launch with fewer.

 protected:
  ~Specializer() = default;
};

// Where and how a call runs.
struct Context {
  void* stream;  // A cudaStream_t.
  int sm_count, shared_bytes_per_sm;
  bool may_overlap_launches;
  int max_blocks;    // Every kernel strides over its tiles, so any cap gives the same result.
  int flat_threads;  // The flat kernel's block size, or 0 to leave that to the plan.
  KernelOverrides overrides;
  Scratch* scratch;
  Report* report;            // Filled in, unless null.
  Specializer* specializer;  // Or null.
};

// Where a launch's random numbers start. The offset counts 32-bit words, and is a multiple of 4.
struct PhiloxState {
  uint64_t seed, offset;
  // In a CUDA graph, what the GPU finds here at each replay is added to those. Otherwise null.
  const int64_t *graph_seed = nullptr, *graph_offset = nullptr;
};

// Casts whose results depend on the version of PyTorch.
struct CastRules {
  bool e4m3_saturates;
  bool double_rounds_twice;  // Through float, on its way to 16 or 8 bits.
};

// A clamp-like op saves a bit per element for its backward, in whole 32-bit words.
constexpr int64_t saved_bits_bytes(int64_t numel) { return (numel + 31) / 32 * 4; }

}  // namespace fastops
