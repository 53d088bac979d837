// The host's part of the evaluator: split, plan, launch, report.
#include "kernels/fuse/kernels/launch.h"

#include "kernels/api.h"
#include "kernels/core/report.h"
#include "kernels/fuse/plan/reduction_outputs.h"
#include "kernels/fuse/plan/transposing.h"

namespace fastops::fuse {
namespace {

Status launch_piece(const Piece& piece) {
  const Plan& plan = piece.plan;
  if (plan.loops) return launch_long_rows(piece);
  if (plan.channels) return launch_channels(piece);
  if (plan.groups)
    return plan.is_wide ? launch_rows<double, 8>(piece) : launch_rows<float, 16>(piece);
  if (plan.is_scalar()) return launch_scalar(piece);
  if (plan.is_wide) return launch_pointwise<double, 8>(piece);
  if (plan.slots.elements == 8) return launch_pointwise<float, 8>(piece);
  return launch_pointwise<float, 16>(piece);
}

class Runner {
 public:
  Runner(const Context& context, const Program& program, const CastRules& rules)
      : context_(context), program_(program), rules_(rules) {}

  // This changes `problem`.
  Status run_whole(Problem& problem) {
    Transposer transposer(problem, context_);
    if (!transposer.is_needed()) return run(problem);
    if (program_.step_count == 0 && problem.operand_count == 2) {
      if (const Status status = copy_to_output(problem, context_); !status.declined) return status;
    }
    return run_transposing(problem, transposer);
  }

 private:
  Status run_transposing(Problem& part, Transposer& transposer) {
    remark_ = " (after a transposing copy)";
    if (const auto cut = transposer.needed_cut(part)) {
      Problem rest = part.split(*cut);
      const Status status = run_transposing(part, transposer);
      return status.ok() ? run_transposing(rest, transposer) : status;
    }
    const Status status = transposer.replace_inputs(part);
    return status.ok() ? run(part) : status;
  }

  Status run(Problem& problem) {
    const int64_t most_elements = program_.has_channels ? kMaxChannelsExtent : kMaxExtent;
    if (const auto cut = problem.needed_cut(most_elements)) return run_pieces(problem, *cut);
    if (program_.has_channels) return run_channels(problem);
    if (!problem.has_rows && !problem.accumulates()) {
      return launch(problem, plan_pointwise(problem, program_, context_));
    }
    int shared_bytes = 0;
    if (const Status status = kernels::count_shared_bytes(&shared_bytes); !status.ok())
      return status;
    const RowGroups groups = program_.loops
                                 ? plan_long_row_groups(problem, program_, shared_bytes, context_)
                                 : plan_row_groups(problem, program_, shared_bytes, context_);
    std::vector<Partials> pending;
    if (const Status status = redirect(problem, groups, pending); !status.ok()) return status;
    return reduce_after(launch(problem, plan_rows(problem, program_, groups, context_)), pending);
  }

  Status run_channels(Problem& problem) {
    const Plan plan = plan_channels(problem, program_, context_);
    std::vector<Partials> pending;
    Status status = redirect(problem, *plan.channels, pending);
    if (status.ok()) status = launch(problem, plan);
    return status.ok() && !pending.empty() ? launch_second_pass(pending, context_) : status;
  }

  // Gives Partials to the outputs that need a second pass, when the work is divided in that way.
  template <typename Division>
  Status redirect(Problem& problem, const Division& division, std::vector<Partials>& pending) {
    for (int k = 0; k < problem.operand_count; ++k) {
      if (!problem.operands[k].is_reduction() || !needs_second_pass(problem, division, k)) continue;
      Partials& partials = pending.emplace_back(problem, division, k);
      if (const Status status = partials.allocate(context_); !status.ok()) return status;
      partials.redirect(problem);
    }
    return {};
  }

  Status run_pieces(Problem& first, Cut cut) {
    if (!*remark_) remark_ = " (first of several pieces)";
    Problem second = first.split(cut);
    std::vector<Partials> pending;
    for (int k = 0; k < first.operand_count; ++k) {
      if (!first.operands[k].is_reduction() || first.axes[cut.dim].stride[k] != 0) continue;
      Partials& partials = pending.emplace_back(first, k);
      if (const Status status = partials.allocate(context_); !status.ok()) return status;
      partials.redirect(first, 0);
      partials.redirect(second, 1);
    }
    const Status status = run(first);
    return reduce_after(status.ok() ? run(second) : status, pending);
  }

  Status launch(const Problem& problem, const Plan& plan) {
    const bool may_be_specialized = is_worth_specializing(context_, problem.numel());
    const Status status =
        launch_piece({problem, program_, rules_, plan, context_, may_be_specialized});
    if (context_.report) {
      write_report(context_, kernel_name(problem, plan), describe(problem, program_, plan),
                   plan.grid, remark_);
      context_.report = nullptr;  // Only the first launch is reported.
    }
    return status;
  }

  Status reduce_after(Status status, const std::vector<Partials>& pending) const {
    for (const Partials& partials : pending) {
      if (status.ok()) status = partials.reduce(context_);
    }
    return status;
  }

  Context context_;
  const Program& program_;
  const CastRules& rules_;
  const char* remark_ = "";
};

}  // namespace
}  // namespace fastops::fuse

namespace fastops::kernels {

Status evaluate(const Context& context, const fuse::Launch& launch, const fuse::Program& program,
                const CastRules& rules) {
  fuse::Problem problem(launch);
  return problem.numel() == 0 ? Status() : fuse::Runner(context, program, rules).run_whole(problem);
}

Status find_longest_row(const fuse::Program& program, int* length) {
  int shared_bytes = 0;
  const Status status = count_shared_bytes(&shared_bytes);
  *length = fuse::longest_row(program, shared_bytes);
  return status;
}

}  // namespace fastops::kernels
