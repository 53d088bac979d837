// Operands that a functor looks up by its position in the output: scales and biases per tensor, per
// channel or per row. As inputs, their width would narrow the vectors and their strides would keep
// the dimensions from merging. Being small, they come from the cache.
#pragma once

#include "kernels/core/indexer.cuh"
#include "kernels/map/functor.cuh"
#include "kernels/map/run.h"

namespace fastops::map {

// A broadcast parameter has a float dtype: float64 for double arithmetic, and any other for float.
struct BroadcastParam {
  DType dtype;
  double constant;  // Every value, if the problem has no data for it.
};

// Side operand I is broadcast parameter I. M is the type that the values are converted to.
template <typename M, int kCount>
class BroadcastParams {
 public:
  // Remembers the last run of the output over which every broadcast parameter had one value.
  struct Position : map::Position {
    int run_begin = 0, run_end = 0;
    M values[kCount] = {};
  };

  // Remembers every element's values, for vectors that all have the same.
  template <int N>
  struct PeriodicPosition : Position {
    Vec<M, N> element_values[kCount];
  };

  BroadcastParams(const Piece& piece, const BroadcastParam (&broadcast_params)[kCount]) {
    const Layout& layout = piece.problem.side_layout;
    const bool has_rows = layout[0].stride[0] == 1;
    length_ = has_rows ? layout[0].size : 1;

    is_periodic_ = has_rows && length_ <= kMaxPeriod && layout.rank() == 2;
    for (int i = 0; i < kCount; ++i) {
      const int slot = side_slot(i);
      sources_[i] = {piece.problem.data[slot], static_cast<M>(broadcast_params[i].constant),
                     has_rows ? static_cast<int>(layout[0].stride[slot]) : 0,
                     broadcast_params[i].dtype};
      are_constant_ &= sources_[i].data == nullptr;
      vary_in_rows_ |= sources_[i].step != 0;
      is_periodic_ = is_periodic_ && layout[1].stride[slot] == 0;
    }
    for (int d = layout.rank() - 1; d >= has_rows; --d, ++rank_) {
      dims_[rank_].out_stride = Divisor(layout[d].stride[0]);
      for (int i = 0; i < kCount; ++i) dims_[rank_].strides[i] = layout[d].stride[side_slot(i)];
    }
  }

  // Whether find() will always say yes.
  bool are_uniform(const Piece& piece, int vec_size) const {
    const Problem& problem = piece.problem;
    return are_constant_ ||
           (!vary_in_rows_ && length_ % vec_size == 0 && problem.misalignment(0, vec_size) == 0 &&
            problem.side_layout.keeps_alignment(0, 1, vec_size));
  }

  // Whether each broadcast parameter has one value in all N elements, which is then in
  // `position.values`. Call this before using the inputs, so that its loads do not wait for theirs.
  template <int N>
  FASTOPS_DEVICE bool find(Position& position) const {
    if (position.offset >= position.run_begin && position.offset + N <= position.run_end)
      return true;
    if (are_constant_ || !position.in_bounds) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) position.values[i] = sources_[i].constant;
      position.run_begin = 0, position.run_end = are_constant_ ? INT32_MAX : 0;
      return true;
    }
    if (N > 1 && (vary_in_rows_ || !(position.in_bounds & 1))) return false;
    int offsets[kCount];
    position.run_begin = position.offset - locate(position.offset, offsets);
    position.run_end = vary_in_rows_ ? 0 : position.run_begin + length_;
#pragma unroll
    for (int i = 0; i < kCount; ++i) position.values[i] = sources_[i].at(offsets[i]);
    return N == 1 || position.offset + N <= position.run_end;
  }

  // Where find() says no: calls `f(I, values)` with broadcast parameter I's value in each element,
  // in order.
  template <int N, typename F>
  FASTOPS_DEVICE void for_each(const Position& position, F&& f) const {
    if constexpr (N > 1) {
      if (N >= kMaxPeriod && is_periodic_ && position.in_bounds == (1u << N) - 1) {
        const int column = dims_[0].out_stride.divmod(position.offset).remainder;
        return convert_each<N>(
            f, [&](int i, const auto* data) { return cycle<N>(data, sources_[i].step, column); });
      }
      Walk walk;
      const int skipped = position.in_bounds & 1 ? 0 : lowest_bit(position.in_bounds);
      walk.left_in_row = length_ - locate(position.offset + skipped, walk.offsets) + skipped;
      if (walk.left_in_row < N) locate(position.offset + walk.left_in_row, walk.next_row);
      convert_each<N>(f, [&](int i, const auto* data) {
        walk.offsets[i] -= skipped * sources_[i].step;
        return gather<N>(data, i, position.in_bounds, walk);
      });
    }
  }

  template <int N>
  FASTOPS_DEVICE PeriodicPosition<N> look_up(int offset, uint32_t in_bounds) const {
    PeriodicPosition<N> found;
    const auto keep = [&](int i, const Vec<M, N>& values) { found.element_values[i] = values; };
    if (in_bounds) for_each<N>(Position{{offset, in_bounds}}, keep);
    return found;
  }

  // find() and for_each() have nothing left to do after that.

  template <int N>
  FASTOPS_DEVICE bool find(PeriodicPosition<N>&) const {
    return false;
  }

  template <int N, typename F>
  FASTOPS_DEVICE void for_each(const PeriodicPosition<N>& position, F&& f) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) f(i, position.element_values[i]);
  }

 private:
  // The channels of an image.
  static constexpr int kMaxPeriod = 4;

  struct Source {
    const void* data;
    M constant;
    int step;
    DType dtype;

    FASTOPS_DEVICE M widen(uint16_t bits) const {
      return dtype == DType::kBFloat16 ? to_float(BFloat16{bits}) : to_float(Half{bits});
    }

    FASTOPS_DEVICE M at(uint32_t offset) const {
      if (!data) return constant;
      if (sizeof(M) == 8 || dtype == DType::kFloat32) return static_cast<const M*>(data)[offset];
      return widen(static_cast<const uint16_t*>(data)[offset]);
    }
  };

  // Where a vector's element 0 is in each broadcast parameter, and its next row.
  struct Walk {
    int left_in_row;
    int offsets[kCount];
    int next_row[kCount] = {};
  };

  // An offset in the output, which does not overlap itself, gives the indices by division. Returns
  // the column.
  FASTOPS_DEVICE int locate(int out_offset, int (&offsets)[kCount]) const {
    const auto divide = [&](int d) {
      const DivMod split = dims_[d].out_stride.divmod(out_offset);
      out_offset = split.remainder;
#pragma unroll
      for (int i = 0; i < kCount; ++i) offsets[i] += split.quotient * dims_[d].strides[i];
    };
#pragma unroll
    for (int& offset : offsets) offset = 0;
    if (rank_ > 0) {
      divide(0);
      if (rank_ > 1) {
        divide(1);
#pragma unroll 1
        for (int d = 2; d < rank_; ++d) divide(d);
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) offsets[i] += out_offset * sources_[i].step;
    return out_offset;
  }

  // `read(I, data)` gives a vector in the broadcast parameter's own dtype.
  template <int N, typename F, typename Read>
  FASTOPS_DEVICE void convert_each(F&& f, Read&& read) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Source& param = sources_[i];
      if (!param.data) {
        f(i, Vec<M, N>::repeat(param.constant));
      } else if (sizeof(M) == 8 || param.dtype == DType::kFloat32) {
        f(i, read(i, static_cast<const M*>(param.data)));
      } else {
        const auto bits = read(i, static_cast<const uint16_t*>(param.data));
        f(i, transform<M>([&](uint16_t b) { return param.widen(b); }, bits));
      }
    }
  }

  // For a broadcast parameter that is one short row.
  template <int N, typename T>
  FASTOPS_DEVICE Vec<T, N> cycle(const T* data, int step, int column) const {
    const auto first = Vec<T, kMaxPeriod>::generate([&](int) {
      const T value = data[static_cast<uint32_t>(column * step)];
      if (++column == length_) column = 0;
      return value;
    });
    if (length_ == 3) return Vec<T, N>::generate([&](int e) { return first[e % 3]; });
    return Vec<T, N>::generate([&](int e) { return first[e % 4]; });
  }

  template <int N, typename T>
  FASTOPS_DEVICE Vec<T, N> gather(const T* data, int param, uint32_t in_bounds,
                                  const Walk& walk) const {
    constexpr int kPart = N < kVecSizeOf<T> ? N : kVecSizeOf<T>;
    const int step = sources_[param].step;
    int offset = walk.offsets[param], left_in_row = walk.left_in_row;
    const bool is_whole = in_bounds == (1u << N) - 1;
    if (is_whole && step == 1 && left_in_row >= N && misalignment<kPart>(data + offset) == 0) {
      Vec<T, N> run;
#pragma unroll
      for (int i = 0; i < N / kPart; ++i) {
        const auto part = Vec<T, kPart>::load(data + offset + i * kPart);
        memcpy(run.words + i * part.kWords, part.words, sizeof(part.words));
      }
      return run;
    }
    if (is_whole && step == 0 && length_ >= N) {
      return Vec<T, N>::splice(data[offset], data[left_in_row < N ? walk.next_row[param] : offset],
                               left_in_row);
    }

    // The plan has seen to it that every row which the vector enters is this far from the last.
    const int to_next_row = walk.next_row[param] - (offset + (left_in_row - 1) * step);
    Vec<T, N> values;
#pragma unroll 1
    for (int e = 0; e < N; ++e) {
      values.push_back(in_bounds >> e & 1 ? data[offset] : T{});
      offset += --left_in_row ? step : to_next_row;
      if (!left_in_row) left_in_row = length_;
    }
    return values;
  }

  bool are_constant_ = true, vary_in_rows_ = false, is_periodic_;
  int length_;  // Of a row: a run of the output along which every broadcast parameter moves evenly.
  Source sources_[kCount];
  int rank_ = 0;
  struct {
    Divisor out_stride;
    int strides[kCount];
  } dims_[kMaxRank];  // The slowest first.
};

}  // namespace fastops::map
