// Picks a box's sides, its slots and its cell.
#include "kernels/map/box/plan.h"

#include <algorithm>
#include <numeric>

namespace fastops::map {
namespace {

// A shorter run of the output has hardly a whole vector to store.
constexpr int kMinRunVectors = 2;

// Enough to write a box whose cell is small, as it is where the input is expanded.
constexpr int kMinBoxThreads = 128;

// Neighbouring threads write whole cache lines of a run, if it is that long.
constexpr int kLineThreads = kLineBytes / kVectorBytes;

// An operand's dimensions, the fastest first, and those along which it is constant last.
class DimOrder {
 public:
  DimOrder(const Layout& layout, int operand) : rank_(layout.rank()) {
    std::iota(dims_, dims_ + rank_, 0);
    std::ranges::sort(dims_, dims_ + rank_, {}, [&](int d) {
      return std::pair(static_cast<uint64_t>(layout[d].stride[operand]) - 1, d);
    });
  }

  const int* begin() const { return dims_; }
  const int* end() const { return dims_ + rank_; }

 private:
  int dims_[kMaxRank];
  int rank_;
};

// All of `size` if that is not much more than `most`, and else an even part. A round one keeps the
// boxes aligned, and divides into cells.
int even_side(int64_t size, int64_t most) {
  if (size <= most + most / 2) return size;
  const int64_t multiple = std::clamp<int64_t>(floor_power_of_two(most) / 4, 1, kLineBytes);
  return even_part(size, most, multiple);
}

// Takes the input's fastest dimensions, until they make a run that DRAM serves well.
void cover_read_run(const Problem& problem, BoxPlan& box, int read_bytes) {
  const Layout& layout = problem.layout;
  const int width = problem.width[box.staged];
  const int wanted = read_bytes / width;
  int64_t run = 1;
  for (const int d : DimOrder(layout, box.staged)) {
    const int64_t stride = layout[d].stride[box.staged];
    if (run >= wanted || stride == 0 || (stride - run) * width >= kSectorBytes) return;
    const int64_t needed = ceil_div<int64_t>(wanted, stride);
    if (needed < 2) return;
    const bool takes_all = layout[d].size < 2 * needed;
    box.sides[d].size = takes_all ? layout[d].size : ceil_power_of_two(needed);
    if (!takes_all) return;
    run += (layout[d].size - 1) * stride;
  }
}

// Takes as much of `d` as there is room for, and says whether that is all of it.
bool grow(const Layout& layout, BoxPlan& box, int d, int capacity) {
  int& size = box.sides[d].size;
  const int64_t room = capacity / (box.volume() / size);
  size = even_side(layout[d].size, std::max<int64_t>(room, size));
  return size == layout[d].size;
}

// Whether the input is constant along `d`, and its staged copy aligned for every step.
bool shares_slots(const Dim& dim, int staged, int vec_size) {
  return dim.stride[staged] == 0 && dim.stride[0] % vec_size == 0;
}

// What room is left goes to the run of the output, and then to more runs.
void fill(const Problem& problem, BoxPlan& box, int vec_size, int capacity) {
  const Layout& layout = problem.layout;
  const unsigned unstaged = ~problem.inputs_same_as(box.staged);
  bool is_whole = true;
  int& d = box.run_rank;
  for (int64_t run = 1; is_whole && problem.continues(unstaged, d, run); run *= layout[d++].size) {
    if (run >= kMinRunVectors * vec_size && shares_slots(layout[d], box.staged, vec_size)) break;
    is_whole = grow(layout, box, d, capacity);
  }
  const auto is_cut = [&](int other) {
    return box.sides[other].size > 1 && box.sides[other].size < layout[other].size;
  };
  // There may be only one cut, so what the input's run has cut must be whole before another grows.
  for (const bool only_cut : {true, false}) {
    for (int other = d; other < layout.rank(); ++other) {
      if ((only_cut && !is_cut(other)) || grow(layout, box, other, capacity)) continue;
      box.cut = other;
      return;
    }
  }
}

// Returns how many slots there are.
int lay_out_slots(const Layout& layout, BoxPlan& box, int vec_size) {
  int slots = 1;
  const auto place = [&](int d) {
    BoxSide& side = box.sides[d];
    if (d < box.run_rank) {
      side.slot_stride = slots;
    } else if (!shares_slots(layout[d], box.staged, vec_size)) {
      const int drift = layout[d].stride[0] % vec_size;
      side.slot_stride = round_up(slots + vec_size - drift, vec_size) - vec_size + drift;
      // A warp stores to many runs at once, which an odd number of vectors spreads over the banks.
      if (side.slot_stride % (2 * vec_size) == 0) side.slot_stride += vec_size;
    }
    side.in_cell = side.slot_stride ? side.size : 1;
    slots += (side.size - 1) * side.slot_stride;
  };
  for (int d = 0; d < box.run_rank; ++d) place(d);
  box.for_each_across_runs(layout, place);
  return slots;
}

// Cuts the cell down from its slowest dimension on, so that `unroll` cells make the box. The first
// is cut in at most `first_parts`. Returns the cell's volume.
int shrink_cell(const DimOrder& order, BoxPlan& box, int unroll, int first_parts) {
  int volume = 1;
  for (const BoxSide& side : box.sides) volume *= side.in_cell;
  int inner = volume;
  for (const int* d = order.end(); d-- != order.begin() && unroll > 1;) {
    int& size = box.sides[*d].in_cell;
    if (size == 1) continue;
    // A warp's loads should lie together.
    const int most = std::min({unroll, first_parts, std::max(inner / kWarpSize, 1)});
    const int part = ceil_div(size, most);
    unroll /= ceil_div(size, part);
    first_parts = unroll;
    inner /= size;
    volume = volume / size * part;
    size = part;
  }
  return volume;
}

// Returns the cell's volume.
int choose_cell(const Problem& problem, BoxPlan& box) {
  const DimOrder order(problem.layout, box.staged);
  const int unroll = box_unroll(problem.width[box.staged]);
  int best_parts = unroll, least = INT32_MAX;
  for (int parts = unroll; parts > 0; parts -= ceil_div(parts, 4)) {
    BoxPlan tried = box;
    const int volume = shrink_cell(order, tried, unroll, parts);
    if (volume < least) least = volume, best_parts = parts;
  }
  return shrink_cell(order, box, unroll, best_parts);
}

}  // namespace

int BoxPlan::volume() const {
  int product = 1;
  for (const BoxSide& side : sides) product *= side.size;
  return product;
}

int BoxPlan::run_length() const {
  int product = 1;
  for (int d = 0; d < run_rank; ++d) product *= sides[d].size;
  return product;
}

std::optional<std::pair<BoxPlan, Grid>> plan_box(const Problem& problem, int staged, int vec_size,
                                                 BoxTarget target) {
  const Layout& layout = problem.layout;
  // In place, a box that overlaps its neighbour would read what that one writes.
  if (layout[0].stride[0] != 1 || problem.are_aliases(0, staged)) return std::nullopt;
  const int width = problem.width[staged];

  BoxPlan box{.staged = staged};
  cover_read_run(problem, box, target.read_bytes);
  // A box that is widened much takes longer to write than to stage.
  fill(problem, box, vec_size, target.bytes / std::max(width, problem.width[0] / 2));
  const int run = box.run_length();
  const auto rank = std::ranges::count_if(box.sides, [](BoxSide side) { return side.size > 1; });
  if (run < kMinRunVectors * vec_size || rank > kMaxBoxRank) return std::nullopt;
  // Windows that overlap can make any number of elements of a short run.
  if (box.volume() > kMaxSharedBytes) return std::nullopt;

  // The first slot may be misaligned by nearly a vector.
  const int shared_bytes =
      (round_up(lay_out_slots(layout, box, vec_size), vec_size) + vec_size) * width;
  if (shared_bytes > kMaxSharedBytes) return std::nullopt;

  const int cell = choose_cell(problem, box);
  const int threads = std::max(even_part(cell, kMaxBoxThreads, kWarpSize), kMinBoxThreads);
  const int lines_at_once = std::max(threads / kLineThreads / (box.volume() / run), 1);
  box.run_threads = std::min(lines_at_once * kLineThreads, ceil_div(run, vec_size));

  int64_t boxes = 1;
  for (int d = 0; d < layout.rank(); ++d) {
    boxes *= ceil_div<int64_t>(layout[d].size, box.sides[d].size);
  }
  return {{box, {boxes, threads, shared_bytes}}};
}

}  // namespace fastops::map
