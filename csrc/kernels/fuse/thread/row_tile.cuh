// Which elements a thread of the rows kernel has in each iteration. See plan/row_groups.h.
#pragma once

#include <bit>

#include "kernels/fuse/thread/row_group.cuh"
#include "kernels/fuse/thread/tile.cuh"

namespace fastops::fuse {

// Where a thread's elements are in its segment.
struct RowSpacing {
  constexpr RowSpacing(int elements, int vec_size, int lanes, bool is_ragged)
      : vec_size(vec_size),
        lane_mask(lanes - 1),
        step(lanes * vec_size),
        step_bits(std::bit_width<unsigned>(step) - 1),
        step_mask(step - 1),
        tile_span((elements / vec_size - 1) * step + vec_size),
        is_ragged(is_ragged) {
    for (int q = 0; q < kMaxQuads; ++q) {
      quad_distances[q] = q * kQuad / vec_size * step + q * kQuad % vec_size;
    }
  }

  // Unless the rows are ragged, this many of a thread's elements are in bounds together.
  static constexpr int kQuad = 4, kMaxQuads = 4;

  int vec_size, lane_mask;
  int step, step_bits, step_mask;  // From one of a thread's vectors to the next.
  int tile_span;                   // From a thread's first element to past its last.
  int is_ragged;
  int quad_distances[kMaxQuads];  // From a thread's first element.
};

struct RowGeometry {
  RowGeometry(int numel, const RowGroups& groups, int elements, int vec_size)
      : row_group(groups),
        row_groups_per_block(groups.per_block),
        row_group_count(groups.count),
        segments_per_row(groups.segments_per_row),
        row_length(groups.row_length),
        segment_length(groups.threads * elements),
        numel(numel),
        iteration_stride(groups.iteration_stride()),
        segment_count(groups.iterations * groups.count),
        given_spacing(elements, vec_size, groups.lanes(), groups.is_ragged(numel)) {}

  FASTOPS_DEVICE decltype(auto) spacing() const {
    if constexpr (kIsSpecialized) {
      constexpr int kElements = kSpecialization.elements, kVecSize = kSpecialization.vec_size;
      constexpr int kLanes = kSpecialization.lanes, kIsRagged = kSpecialization.is_ragged;
      return RowSpacing(kElements, kVecSize, kLanes, kIsRagged);
    } else {
      return (given_spacing);
    }
  }

  RowGroup row_group;
  int row_groups_per_block, row_group_count;
  Divisor segments_per_row;
  Divisor row_length;
  int segment_length, numel, iteration_stride;
  unsigned segment_count;  // Of all iterations.
  RowSpacing given_spacing;
};

// Says which of a thread's elements are in bounds.
struct RowBounds {
  const RowGeometry& geometry;
  Share share;

  FASTOPS_DEVICE bool has_whole_tile() const {
    return geometry.spacing().tile_span <= optimization_barrier(share.left);
  }

  // Which of the thread's elements is at that column of its row. If none is, a larger number.
  FASTOPS_DEVICE unsigned element_at(int column) const {
    const int first = geometry.row_length.divmod(optimization_barrier(share.first)).remainder;
    const unsigned distance = static_cast<unsigned>(column) - first,
                   vec_size = geometry.spacing().vec_size;
    const unsigned in_vector = distance & geometry.spacing().step_mask;
    const bool is_own =
        in_vector < vec_size && distance < static_cast<unsigned>(at_least(share.left, 0));
    return is_own ? (distance >> geometry.spacing().step_bits) * vec_size + in_vector : ~0u;
  }

  FASTOPS_DEVICE bool has_quad(int q) const {
    return geometry.spacing().quad_distances[q] < optimization_barrier(share.left);
  }

  // In-bounds elements are a prefix. The barrier stops nvcc from hoisting 16 predicates out of the
  // loop over the steps, and spilling them.
  FASTOPS_DEVICE auto test() const {
    if constexpr (kIsSpecialized && !kSpecialization.is_ragged) {
      return [*this](int i) { return has_quad(i / RowSpacing::kQuad); };
    } else {
      const int own = at_least(optimization_barrier(share.left), 0),
                vec_size = geometry.spacing().vec_size;
      const int count = (own >> geometry.spacing().step_bits) * vec_size +
                        at_most(own & geometry.spacing().step_mask, vec_size);
      return [count](int i) { return i < count; };
    }
  }
};

// What the tiles of both kernels with rows have in common. A row may end inside a vector.
template <typename Geometry>
class TileInRow {
 public:
  static constexpr bool kHasRows = true, kHasChannels = false;

  FASTOPS_DEVICE explicit TileInRow(const Geometry& geometry) : g_(geometry) {}

  template <int N>
  FASTOPS_DEVICE Share share() const {
    return {optimization_barrier(first_), optimization_barrier(left_)};
  }

  FASTOPS_DEVICE int row_length() const { return g_.row_length.value(); }
  FASTOPS_DEVICE int within_piece(int number) const { return at_most(number, g_.numel - 1); }
  FASTOPS_DEVICE RowBounds bounds() const { return {g_, {first_, left_}}; }

  // A thread with no elements has no use for its row's inputs, and one thread writes the outputs.
  template <bool kAreOutputs>
  FASTOPS_DEVICE bool moves_row_values() const {
    const bool leads = g_.row_group.place().remainder == 0;
    return (left_ > 0) & (leads || !kAreOutputs);
  }

 protected:
  const Geometry& g_;
  int first_ = 0, left_ = 0;
};

template <int E>
class RowTile : public TileInRow<RowGeometry> {
 public:
  using TileInRow::TileInRow;

  // `segment` is the block's first. From one iteration to the next it grows by `row_group_count`,
  // and none may be skipped. One iteration past the last, the tile goes back to the first's
  // elements, which is where the accumulators are stored.
  FASTOPS_DEVICE void go_to(unsigned segment) {
    segment_ = segment;
    if (segment < g_.row_group_count || segment >= g_.segment_count) {
      const auto [in_block, member] = g_.row_group.place();
      const int row_group =
          in_block + (segment < g_.segment_count ? segment : segment - g_.segment_count);
      const auto [row, in_row] = g_.segments_per_row.divmod(row_group);
      const int lane = member & g_.spacing().lane_mask;
      const int column =
          in_row * g_.segment_length + (member - lane) * E + lane * g_.spacing().vec_size;
      first_ = row * g_.row_length.value() + column;
      left_ = row_group < g_.row_group_count ? g_.row_length.value() - column : 0;
    } else {
      first_ += g_.iteration_stride;
    }
    left_ = at_most(left_, g_.numel - first_);
  }

  template <int N>
  FASTOPS_DEVICE int distance(int vector) const {
    return vector * optimization_barrier(g_.spacing().step);
  }

  FASTOPS_DEVICE bool is_edge() const { return false; }

  // The calling thread's segment, counted through all rows.
  FASTOPS_DEVICE int segment() const { return segment_ + g_.row_group.place().quotient; }

 private:
  unsigned segment_ = 0;
};

}  // namespace fastops::fuse
