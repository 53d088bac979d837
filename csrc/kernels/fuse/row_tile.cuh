// Where a thread of the rows kernel is, from round to round. teams.h has the picture.
#pragma once

#include <bit>
#include <numeric>

#include "kernels/fuse/team.cuh"
#include "kernels/fuse/tile.cuh"

namespace fastops::fuse {

struct RowGeometry {
  RowGeometry(int numel, const Teams& teams, int elements, int lanes, int cells_offset)
      : team(teams, cells_offset),
        teams_per_block(teams.per_block),
        team_count(teams.count),
        segments_per_row(teams.segments_per_row),
        segment_length(teams.threads * elements),
        row_length(teams.row_length),
        numel(numel),
        round_elements(teams.round_elements()),
        blocks(teams.blocks()),
        round_turns(teams.rounds * teams.blocks()),
        lanes(lanes),
        step(std::min(teams.threads, kWarpSize) * lanes),
        step_bits(std::countr_zero<unsigned>(step)),
        reach(step / lanes * elements),
        is_ragged(std::gcd(row_length, numel) % kQuad != 0) {}

  // Unless the rows are ragged, this many of a thread's elements exist together or not at all.
  static constexpr int kQuad = 4;

  Team team;
  int teams_per_block, team_count;
  Divisor segments_per_row;
  int segment_length, row_length, numel, round_elements;
  Divisor blocks;
  int round_turns;  // Of all blocks.
  int lanes;
  int step, step_bits;  // From one of a thread's vectors to the next.
  int reach;            // No element of a thread is this far past its first.
  int is_ragged;
};

// Says which of a thread's elements exist.
struct RowPresence {
  const RowGeometry& geometry;
  int first, left;

  // Whether the piece might end among the thread's elements.
  FASTOPS_DEVICE bool is_cut_short() const {
    return geometry.numel - copy_of(first) < geometry.reach;
  }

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

  // A block's turns are `blocks` apart, and must come in order. The one after the last round goes
  // back to the first segment, which is where what was gathered belongs.
  FASTOPS_DEVICE void go_to(int turn) {
    turn_ = turn;
    if (turn < g_.blocks.value() || turn >= g_.round_turns) {
      const auto [team, member] = place(turn < g_.round_turns ? turn : turn - g_.round_turns);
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

  FASTOPS_DEVICE RowPresence presence() const { return {g_, first_, left_}; }

  // A thread with no elements has no use for its row's inputs, and one thread writes the outputs.
  template <bool kAreOutputs>
  FASTOPS_DEVICE bool moves_row_values() const {
    const bool leads = g_.team.place().remainder == 0;
    return (left_ > 0) & (leads || !kAreOutputs);
  }

  // Counted through all rows.
  FASTOPS_DEVICE int segment() const {
    const auto [round, block] = g_.blocks.divmod(turn_);
    return place(block).quotient + round * g_.team_count;
  }

 private:
  // The thread's team, and its place in that.
  FASTOPS_DEVICE DivMod place(int block) const {
    const auto [in_block, member] = g_.team.place();
    return {block * g_.teams_per_block + in_block, member};
  }

  const RowGeometry& g_;
  int turn_ = 0;
  int first_ = 0, left_ = 0;
};

}  // namespace fastops::fuse
