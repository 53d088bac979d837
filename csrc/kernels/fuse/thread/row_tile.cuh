// Where a thread of the rows kernel is, from round to round. row_groups.h has the picture.
#pragma once

#include <bit>
#include <numeric>

#include "kernels/fuse/thread/row_group.cuh"
#include "kernels/fuse/thread/tile.cuh"

namespace fastops::fuse {

struct RowGeometry {
  RowGeometry(int numel, const Teams& teams, int elements, int lanes)
      : team(teams),
        teams_per_block(teams.per_block),
        team_count(teams.count),
        segments_per_row(teams.segments_per_row),
        segment_length(teams.threads * elements),
        row_length(teams.row_length),
        numel(numel),
        round_elements(teams.round_elements()),
        segment_count(teams.rounds * teams.count),
        lanes(lanes),
        step(std::min(teams.threads, kWarpSize) * lanes),
        step_bits(std::countr_zero<unsigned>(step)),
        is_ragged(std::gcd(row_length, numel) % kQuad != 0) {
    for (int q = 0; q < kMaxQuads; ++q) {
      quad_distances[q] = q * kQuad / lanes * step + q * kQuad % lanes;
    }
  }

  // Unless the rows are ragged, this many of a thread's elements exist together or not at all.
  static constexpr int kQuad = 4, kMaxQuads = 4;

  Team team;
  int teams_per_block, team_count;
  Divisor segments_per_row;
  int segment_length, row_length, numel, round_elements;
  unsigned segment_count;  // Of all rounds.
  int lanes;
  int step, step_bits;  // From one of a thread's vectors to the next.
  int is_ragged;
  int quad_distances[kMaxQuads];  // From a thread's first element.
};

// Says which of a thread's elements exist.
struct RowPresence {
  const RowGeometry& geometry;
  int left;

  FASTOPS_DEVICE bool has_quad(int q) const { return geometry.quad_distances[q] < copy_of(left); }

  // Those that exist come first. Without the copy, the compiler would test each once, before the
  // first step, and spill the answers.
  FASTOPS_DEVICE auto test() const {
    const int own = at_least(copy_of(left), 0), lanes = geometry.lanes;
    const int count =
        (own >> geometry.step_bits) * lanes + at_most(own & (geometry.step - 1), lanes);
    return [count](int i) { return i < count; };
  }
};

// A row may end inside a vector.
template <int E>
class RowTile {
 public:
  static constexpr bool kHasRows = true;

  FASTOPS_DEVICE explicit RowTile(const RowGeometry& geometry) : g_(geometry) {}

  // A block's turn is the number of its first segment. They are `team_count` apart, and must come
  // in order. The one after the last round goes back to the first, where what was gathered belongs.
  FASTOPS_DEVICE void go_to(unsigned turn) {
    turn_ = turn;
    if (turn < g_.team_count || turn >= g_.segment_count) {
      const auto [in_block, member] = g_.team.place();
      const int team = in_block + (turn < g_.segment_count ? turn : turn - g_.segment_count);
      const auto [row, in_row] = g_.segments_per_row.divmod(team);
      const int lane = member & (kWarpSize - 1);
      const int column = in_row * g_.segment_length + (member - lane) * E + lane * g_.lanes;
      first_ = row * g_.row_length + column;
      left_ = team < g_.team_count ? g_.row_length - column : 0;
    } else {
      first_ += g_.round_elements;
    }
    left_ = at_most(left_, g_.numel - first_);
  }

  template <int N>
  FASTOPS_DEVICE Share share() const {
    return {copy_of(first_), copy_of(left_)};
  }

  template <int N>
  FASTOPS_DEVICE int distance(int vector) const {
    return vector * copy_of(g_.step);
  }

  FASTOPS_DEVICE int within_piece(int number) const { return at_most(number, g_.numel - 1); }

  FASTOPS_DEVICE RowPresence presence() const { return {g_, left_}; }

  // A thread with no elements has no use for its row's inputs, and one thread writes the outputs.
  template <bool kAreOutputs>
  FASTOPS_DEVICE bool moves_row_values() const {
    const bool leads = g_.team.place().remainder == 0;
    return (left_ > 0) & (leads || !kAreOutputs);
  }

  // Counted through all rows.
  FASTOPS_DEVICE int segment() const { return turn_ + g_.team.place().quotient; }

 private:
  const RowGeometry& g_;
  unsigned turn_ = 0;
  int first_ = 0, left_ = 0;
};

}  // namespace fastops::fuse
