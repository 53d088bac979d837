#include "kernels/functors/reorder.h"

#include "kernels/api.h"
#include "kernels/reduce/plan.h"

namespace fastops::kernels {

Status run_in_best_order(const reduce::Problem& problem, const Context& context,
                         const std::function<Status(const reduce::Problem&)>& run) {
  using reduce::kIn, reduce::kOut;
  if (!problem.has_work() || !reduce::prefers_input_order(problem, context)) {
    return run(problem);
  }

  // The temporary is dense. Where the input repeats it has one sum, which the copy broadcasts.
  reduce::Problem reordered = problem;
  int64_t sizes[kMaxRank], out_strides[kMaxRank], temporary_strides[kMaxRank];
  int first = kMaxRank;  // The arrays fill from the back, since a view's fastest dimension is last.
  int64_t sums = 1;
  for (int d = 0; d < problem.layout.rank(); ++d) {
    Dim& dim = reordered.layout[d];
    if (dim.stride[kOut] == 0) continue;
    const bool repeats = dim.stride[kIn] == 0;
    sizes[--first] = dim.size;
    out_strides[first] = dim.stride[kOut];
    temporary_strides[first] = repeats ? 0 : sums;
    dim.stride[kOut] = sums;
    if (repeats) dim.size = 1;
    sums *= dim.size;
  }
  reordered.layout.simplify(kIn);

  const int width = width_of(problem.out_dtype);
  reordered.out = context.scratch->allocate(sums * width);
  if (!reordered.out) return kNoScratch;
  if (const Status status = run(reordered); !status.ok()) return status;

  const auto view = [&](void* data, const int64_t* strides) {
    return TensorView{data,          problem.out_dtype, width, kMaxRank - first,
                      sizes + first, strides + first};
  };
  Context unreported = context;
  unreported.report = nullptr;
  return copy(unreported, view(problem.out, out_strides), view(reordered.out, temporary_strides));
}

}  // namespace fastops::kernels
