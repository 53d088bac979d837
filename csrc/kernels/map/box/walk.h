// Where a planned box's parts lie in memory: the layouts that the kernel's loops walk.
#pragma once

#include "kernels/map/box/plan.h"

namespace fastops::map {

// A dimension of which a box may take only a part.
struct BoxCut {
  int parts = 1;
  int size = 1;        // Of a part.
  int last_start = 0;  // The last box starts here, and so may overlap the one before.
  int inner = 1;       // The elements of a run, or the runs of a box, in one step along it.
  int slot_stride = 0;
  int stride[kMaxOperands] = {};
};

// From a box's first cell to another.
struct CellShift {
  int source;  // In elements.
  int slot_bytes;
};

BoxCut cut_along_runs(const Problem& problem, const BoxPlan& box);
BoxCut cut_across_runs(const Problem& problem, const BoxPlan& box);

// The dimensions of which a box has one index, other than its cuts.
Layout batches_of(const Problem& problem, const BoxPlan& box);

// Where each run of a box starts. The staged input has the strides of its slots.
Layout runs_of(const Problem& problem, const BoxPlan& box);

// What a box reads of the staged input, which is operand 0 here.
Layout source_of(const Problem& problem, const BoxPlan& box);

// In the order of the staged input. Operand 0 is that input, and operand 1 its slots.
Layout cell_of(const Problem& problem, const BoxPlan& box);

// Takes box_unroll() shifts that are zero. Those beyond the box's cells stay so.
void place_cells(const Problem& problem, const BoxPlan& box, CellShift* shifts);

}  // namespace fastops::map
