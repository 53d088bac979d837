// Estimates by which the planner chooses among the kernels that could run a call.
#pragma once

#include "kernels/map/plan.h"

namespace fastops::map {

// Whether `strided` is done before any other kernel would have got going.
bool is_too_short_to_plan(const Problem& problem, int sm_count);

// Keeps the cheapest of the plans that it is shown. They are for kernels other than the flat ones.
class CheapestPlan {
 public:
  CheapestPlan(const Problem& problem, const Context& context);

  // Summed over the SMs, and without what every launch takes.
  double cycles(const Plan& plan) const;

  void consider(const Plan& plan);
  const Plan& plan() const { return *plan_; }

 private:
  const Problem& problem_;
  int sm_count_;
  KernelOverrides overrides_;
  int64_t least_sectors_, refetched_sectors_;
  std::optional<Plan> plan_;
  double fewest_cycles_ = 0;
};

}  // namespace fastops::map
