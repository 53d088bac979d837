// The host's side of lists.cuh.
#include "kernels/api.h"
#include "kernels/core/driver.cuh"
#include "kernels/core/report.h"
#include "kernels/fuse/kernels/lists.cuh"
#include "kernels/fuse/kernels/specialize.cuh"
#include "kernels/fuse/plan/reduction_outputs.h"

namespace fastops::fuse {
namespace {

std::string describe(const ListBlocks& plan, const Lists& lists, const Program& program) {
  const int launches =
      ceil_div(lists.call_count, plan.calls_per_launch) * (plan.memory.sum_count ? 2 : 1);
  return "steps=" + std::to_string(program.step_count) +
         " calls=" + std::to_string(lists.call_count) + " launches=" + std::to_string(launches) +
         " lanes=" + std::to_string(plan.vec_size) + " rounds=" + std::to_string(plan.iterations);
}

// Null if the evaluator must run it.
const void* find_specialized(const Context& context, const Program& program,
                             const ListsParams& params) {
  if (!is_worth_specializing(context, params.operands.total_numel())) return nullptr;
  KernelRequest request("kernels/fuse/kernels/lists.cuh", "fuse_lists");
  params.operands.describe(request.known);
  params.code.list_parts(
      [&](int part, const auto& code, int start) { request.set_steps(part, code, start); });
  return request.find(context, program);
}

}  // namespace
}  // namespace fastops::fuse

namespace fastops::kernels {

Status evaluate_lists(const Context& given, const fuse::Lists& lists, const fuse::Program& program,
                      const CastRules& rules) {
  using namespace fuse;
  Context context = given;
  const ListBlocks plan(lists, program, context);
  const ChannelMemory& memory = plan.memory;
  const ChannelCode code(program, epilogue({lists.operands, size_t(lists.operand_count)}),
                         memory.slots, rules);
  for (int first = 0; first < lists.call_count; first += plan.calls_per_launch) {
    ListsParams params{.first_call = first,
                       .chunk_length = plan.iterations * kListIterationLength,
                       .memory = memory,
                       .spacing = {plan.vec_size, kWarpSize * plan.vec_size},
                       .code = code,
                       .operands = {lists, plan, first}};
    const void* const specialized = find_specialized(context, program, params);
    const auto launch_part = [&](int part, int blocks) {
      params.part = part, params.blocks = blocks;
      const Grid grid{blocks, kListThreads, memory.bytes, /*overlaps_previous=*/true};
      if (context.report) {
        write_report(context, "lists", describe(plan, lists, program), grid);
        context.report = nullptr;  // Only the first launch is reported.
      }
      return specialized ? launch_entry(specialized, grid, context, &params)
                         : launch(fuse_lists, grid, context, params);
    };
    const int calls = params.operands.call_count(), blocks = params.operands.first_block(calls);
    if (memory.sum_count) {
      const int64_t bytes = int64_t{blocks} * memory.sum_count * sizeof(double);
      params.partials = static_cast<double*>(context.scratch->allocate(bytes));
      if (!params.partials) return kNoScratch;
    }
    Status status = launch_part(0, blocks);
    if (status.ok() && memory.sum_count) status = launch_part(2, calls);
    if (!status.ok()) return status;
  }
  return {};
}

}  // namespace fastops::kernels
