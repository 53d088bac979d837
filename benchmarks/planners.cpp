// The planners behind a C interface, for test_planners.py. Each function returns a plan as
// "kernel name=value ...". No memory is touched, so the addresses are made up.
#include <sstream>

#include "kernels/map/plan.h"
#include "kernels/reduce/plan.h"

namespace {

using namespace fastops;

// Of a float tensor that starts `offset` elements into the made-up allocation number `buffer`.
TensorView view(int buffer, int64_t offset, int width, int rank, const int64_t* sizes,
                const int64_t* strides) {
  const DType dtype = width == 2 ? DType::kFloat16 : width == 4 ? DType::kFloat32 : DType::kFloat64;
  void* data = reinterpret_cast<void*>((int64_t{buffer} << 44) + offset * width);
  return {data, dtype, width, rank, sizes, strides};
}

void print(std::ostream& text, const Grid& grid) {
  text << " blocks=" << grid.tiles << " threads=" << grid.threads
       << " shared_bytes=" << grid.shared_bytes;
}

const char* keep(const std::ostringstream& text) {
  static std::string last;
  return (last = text.str()).c_str();
}

}  // namespace

extern "C" const char* plan_copy(int width, int offset, int rank, const int64_t* sizes,
                                 const int64_t* strides, const int64_t* out_strides, int sm_count) {
  const TensorView x = view(1, offset, width, rank, sizes, strides);
  const map::Problem problem(view(2, 0, width, rank, sizes, out_strides), {&x});
  const map::CompiledKernels kernels{.flat_and_rows = true,
                                     .repeat = true,
                                     .tile_and_box = true,
                                     .packed_tile = true,
                                     .quads = width < 4};
  const map::Plan plan = map::make_plan(problem, kernels, {.sm_count = sm_count});
  std::ostringstream text;
  text << map::kernel_name(plan) << " " << map::describe(problem, plan);
  print(text, plan.grid);
  if (const auto* tile = std::get_if<map::TilePlan>(&plan.kernel)) {
    text << " pitch=" << tile->pitch << " overhang=" << tile->overhang
         << " reads_first=" << tile->reads_first << " period=" << tile->packed_write_period
         << " covered=" << plan.grid.tiles * tile->rows * tile->columns;
  }
  return keep(text);
}

extern "C" const char* plan_sum(int width, int offset, int rank, const int64_t* sizes,
                                const int64_t* strides, const int64_t* out_sizes,
                                const int64_t* out_strides, int dims, int sm_count) {
  const reduce::Problem problem(view(2, 0, width, rank, out_sizes, out_strides),
                                view(1, offset, width, rank, sizes, strides), dims,
                                reduce::Result::kSum);
  const reduce::Plan plan =
      reduce::make_plan(problem, {std::max(width, 4)}, {.sm_count = sm_count});
  const reduce::Pass& pass = plan.first;
  std::ostringstream text;
  text << name_of(kernel_of(pass)) << " " << reduce::describe(plan) << " share=" << pass.share;
  print(text, pass.grid);
  if (const auto* rows = std::get_if<reduce::RowsPlan>(&pass.kernel)) {
    text << " steps="
         << pass.reduced.numel() * ceil_div<int64_t>(rows->vectors, rows->stretch_vectors);
  } else if (const auto* columns = std::get_if<reduce::ColumnsPlan>(&pass.kernel)) {
    text << " steps=" << pass.reduced.numel() / columns->rows_per_load;
  }
  if (plan.second) text << " second_splits=" << plan.second->splits;
  return keep(text);
}
