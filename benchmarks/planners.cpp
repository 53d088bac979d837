// The planners behind a C interface, for planners.py. No memory is touched, so the addresses are
// made up. A plan is returned as "kernel name=value ...".
#include <sstream>
#include <vector>

#include "kernels/map/cost.h"
#include "kernels/reduce/plan.h"

namespace {

using namespace fastops;

struct Tensor {
  int64_t address, width, rank;
  const int64_t *sizes, *strides;

  TensorView view() const {
    const DType dtype = width == 2   ? DType::kFloat16
                        : width == 4 ? DType::kFloat32
                                     : DType::kFloat64;
    return {reinterpret_cast<void*>(address), dtype, int(width), int(rank), sizes, strides};
  }
};

struct Planned {
  map::Problem problem;
  map::Plan plan;
  Context context;
};

std::vector<Planned> elementwise_plans;

const char* with_grid(std::ostringstream& text, const Grid& grid) {
  text << " blocks=" << grid.tiles << " threads=" << grid.threads
       << " shared_bytes=" << grid.shared_bytes;
  static std::string last;
  return (last = text.str()).c_str();
}

}  // namespace

// `tensors` has the output, and then one input, or else a clamp's input and its one bound.
extern "C" const char* plan_map(const Tensor* tensors, int count, bool is_copy, int sm_count,
                                uint32_t forced, uint32_t forbidden) {
  const TensorView out = tensors[0].view(), x = tensors[1].view(), last = tensors[count - 1].view();
  const bool is_unary = count == 2;
  map::Problem problem = is_unary ? map::Problem(out, {&x}) : map::Problem(out, {&x, &last, &last});
  if (is_copy) problem.widen_elements();
  const map::CompiledKernels compiled{.flat_and_rows = true,
                                      .repeat = is_unary && problem.vec_size() > 2,
                                      .tile_and_box = true,
                                      .packed_tile = is_unary,
                                      .quads = is_unary && problem.vec_size() > 4};
  const Context context{.sm_count = sm_count, .overrides = {forced, forbidden}};
  const map::Plan plan = map::make_plan(problem, compiled, context);
  elementwise_plans.push_back({problem, plan, context});

  std::ostringstream text;
  text << map::kernel_name(plan) << " " << map::describe(problem, plan)
       << " number=" << elementwise_plans.size() - 1 << " numel=" << problem.layout.numel();
  if (const auto* tile = std::get_if<map::TilePlan>(&plan.kernel)) {
    text << " pitch=" << tile->pitch << " overhang=" << tile->overhang
         << " period=" << tile->packed_write_period
         << " covered=" << plan.grid.tiles * tile->rows * tile->columns;
  }
  return with_grid(text, plan.grid);
}

// By cost.cpp, for the plan of plan_map() that has this number.
extern "C" double cycles_per_sm(int number) {
  const auto& [problem, plan, context] = elementwise_plans[number];
  return map::CheapestPlan(problem, context).cycles(plan) / context.sm_count;
}

extern "C" const char* plan_sum(const Tensor* tensors, int dims, int sm_count, uint32_t forced,
                                uint32_t forbidden) {
  const reduce::Problem problem(tensors[0].view(), tensors[1].view(), dims, reduce::Result::kSum);
  const reduce::Plan plan =
      reduce::make_plan(problem, {.value_width = std::max<int>(tensors[1].width, 4)},
                        {.sm_count = sm_count, .overrides = {forced, forbidden}});
  const reduce::Pass& pass = plan.first;
  std::ostringstream text;
  text << name_of(kernel_of(pass)) << " " << reduce::describe(plan) << " share=" << pass.share;
  if (const auto* rows = std::get_if<reduce::RowsPlan>(&pass.kernel)) {
    text << " steps="
         << pass.reduced.numel() * ceil_div<int64_t>(rows->vectors, rows->stretch_vectors);
  } else if (const auto* columns = std::get_if<reduce::ColumnsPlan>(&pass.kernel)) {
    text << " steps=" << pass.reduced.numel() / columns->rows_per_load;
  }
  if (plan.second) text << " second_splits=" << plan.second->splits;
  return with_grid(text, pass.grid);
}

// 0 if there is no such kernel.
extern "C" uint32_t kernel_bit(const char* name) {
  const auto found = std::ranges::find(kKernelNames, std::string_view(name));
  return found == std::end(kKernelNames) ? 0 : 1u << (found - kKernelNames);
}
