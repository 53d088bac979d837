// What a specialized kernel knows when it is compiled: a program's steps, and each operand's route
// and slot. Sizes, addresses and the steps' constants stay among the kernel's parameters.
//
// Such a kernel is the evaluator's own source, compiled with FASTOPS_SPECIALIZATION defined as the
// numbers in this struct. Each jump through a table then becomes the one case that it would reach,
// and slots become registers. The plan is the evaluator's, and so is the order of all additions.
#pragma once

#include "kernels/fuse/isa/code.h"
#include "kernels/fuse/isa/route.h"

namespace fastops::fuse {

// It has only ints, so that a flat list of numbers initializes it.
struct Specialization {
  struct Range {
    int first, end;
  };

  // Reads some inputs, runs some steps, and writes some outputs. Each kernel numbers its own.
  struct Part {
    Range inputs, outputs;  // Among the groups.
    Range steps;
    int start;  // Among the instructions in the parameters.
    int is_loop, has_staged_outputs;
  };

  struct Group {
    int route, edge_route;
    Range members;
    int rank, is_flat;   // Of its layout. A rank of 0 is unknown.
    int prefetches;      // Into the L2, as far ahead as the plan says.
    int is_staged;       // Its members pass through shared memory. See io/pipeline.cuh.
    int has_whole_rows;  // No vector crosses the end of one.
  };

  struct Member {
    int slot, staging;  // Each is a slot_offset().
    int bytes;          // Of a thread.
    int stays;          // A loop-invariant input is read from its staging area, to save registers.
    int has_memory;     // Offsets and assertions have none. See Operand.
  };

  struct Step {
    int switch_case, fields;
  };

  int max_threads;    // Of a block, which bounds the registers of a thread.
  int register_end;   // Slots from this slot_offset() on are in shared memory.
  int staging_bytes;  // Of a warp.

  // For the kernels with rows.
  int elements, vec_size, lanes;
  int most_parts;  // A power of two, or 0 if unknown. See thread/row_group.cuh.
  int is_ragged, has_edges;

  int has_sums;  // For the channels kernel.

  Part parts[kMaxParts];
  Group groups[kMaxTensors];
  Member members[kMaxTensors];
  Step steps[2 * (kMaxSteps + 2)];
};

#ifdef FASTOPS_SPECIALIZATION
constexpr Specialization kSpecialization{FASTOPS_SPECIALIZATION};
#else
constexpr Specialization kSpecialization{};
#endif

// What a kernel knows of one of its groups. The evaluator knows nothing, and has kAnyGroup.
constexpr int kAnyGroup = -1;
template <int kGroup>
constexpr Specialization::Group kKnownGroup = kSpecialization.groups[kGroup];
template <>
inline constexpr Specialization::Group kKnownGroup<kAnyGroup>{.prefetches = true};

// Takes the place of an instruction's number, as where an evaluator starts.
template <int kNumber>
struct PartNumber {};

}  // namespace fastops::fuse
