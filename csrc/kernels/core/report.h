// Filling in a caller's Report.
#pragma once

#include <cstdio>
#include <string>

#include "kernels/core/call.h"
#include "kernels/core/launch.h"

namespace fastops {

inline void write_report(const Context& context, const char* kernel, const std::string& plan,
                         const Grid& grid, const char* remark = "") {
  Report& report = *context.report;
  report.kernel = kernel;
  const int blocks = std::min<int64_t>(grid.tiles, context.max_blocks);
  std::snprintf(report.plan, sizeof(report.plan), "%s blocks=%d threads=%d%s", plan.c_str(), blocks,
                grid.threads, remark);
}

}  // namespace fastops
