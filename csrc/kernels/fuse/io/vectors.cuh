// Moves whole vectors between global memory and an operand's slot, by the path that the plan chose.
#pragma once

#include "kernels/core/window.cuh"
#include "kernels/fuse/io/operands.cuh"
#include "kernels/fuse/thread/slots.cuh"
#include "kernels/fuse/thread/tile.cuh"

namespace fastops::fuse {

// For a thread with E elements in vectors of N. T is the Bits<> of an element.
template <typename T, Path kPath, int E, int N, typename Tile, int kGroup = kAnyGroup>
class VectorMover {
 public:
  FASTOPS_DEVICE VectorMover(const OperandGroup& group, unsigned prefetch_distance,
                             const Tile& tile)
      : group_(group),
        prefetch_distance_(prefetch_distance),
        prefetch_end_(prefetch_distance ? group.extent - prefetch_distance : 0),
        tile_(tile),
        share_(tile.template share<N>()),
        offsets_(offsets_of(0)) {}

  // Chooses which member of the group the functions below move.
  FASTOPS_DEVICE void aim(const Member& member, const Slots<E>& slots) {
    data_ = reinterpret_cast<T*>(member.data);
    if constexpr (kPath == Path::kFlat)
      own_data_ = optimization_barrier(data_ + static_cast<unsigned>(share_.first));
    slot_ = slots.template own<T>(member.slot);
    first_ = member.first;
  }

  // The copies that this starts need finish_own_staging().
  FASTOPS_DEVICE void read() const {
    if constexpr (kPath == Path::kRepeated) return read_repeated();
    if constexpr (kPath == Path::kShifted) read_shifted();
    if constexpr (kPath <= Path::kRows) {
      for_accesses([&](int vector, int e) {
        if (slot_.is_in_registers()) {
          return slot_.write(vector * N + e, Vec<T, L>::load(address(vector) + e));
        }
        start_staging</*kThroughL1=*/(L < N || kPath == Path::kRows), L * sizeof(T)>(
            slot_.address(vector * N + e), address(vector) + e);
      });
    }
    if constexpr (kPath != Path::kRepeated) prefetch_later_tile();
  }

  FASTOPS_DEVICE void write() const {
    for_accesses([&](int vector, int e) {
      slot_.template read<L>(vector * N + e).store(address(vector) + e);
    });
  }

  // Neighbouring lanes have neighbouring vectors. So a thread stores the aligned vector that starts
  // within its own and ends in the next lane's. What no such vector covers goes element by element.
  FASTOPS_DEVICE void write_shifted() const {
    const int lane = fresh_thread_index() % kWarpSize, last = distance(1) / N - 1;
    const bool has_previous = lane & last, has_next = ~lane & last & (kWarpSize - 1);
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector) {
      const Vec<T, N> own = slot_.template read<N>(vector * N);
      Vec<T, N> next;
#pragma unroll
      for (int i = 0; i < next.kWords; ++i)
        next.words[i] = shuffle(own.words[i], (lane + 1) % kWarpSize);
      if (!in_bounds(vector)) continue;
      T* const to = address(vector);
      const int head = -misalignment<N>(to) & (N - 1), left = share_.left - distance(vector);
      uint32_t uncovered = (1u << at_most(left, N)) - 1;
      if (has_previous && left >= head) uncovered &= ~0u << head;
      if ((has_next || head == 0) && left >= head + N) {
        Window window{.shift = static_cast<uint32_t>(head * sizeof(T))};
        window.put(own), window.put(next, 1);
        window.extract<T, N>().store(to + head);
        uncovered &= ~(~0u << head);
      }
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (uncovered >> i & 1) to[i] = own[i];
      }
    }
  }

  // For an input with no memory. Unless vectors cross the ends of rows, one lookup serves each.
  FASTOPS_DEVICE void fill_with_offsets() const {
    const int stride = group_.addressing.linear_stride();
    bool may_cross = group_.row.value() % N != 0;
    if constexpr (Tile::kHasRows) may_cross = group_.row.value() != tile_.row_length();
#pragma unroll
    for (int first = 0; first < E; first += L) {
      int offsets[L];
#pragma unroll
      for (int i = 0; i < L; ++i) {
        const int e = first % N + i;
        offsets[i] = may_cross ? index_of(first / N) + e : offsets_.of[first / N] + e * stride;
      }
      if (may_cross) group_.addressing.find<kRank>(offsets);
      slot_.write(first, Vec<T, L>::generate([&](int i) { return T(first_) + offsets[i]; }));
    }
  }

  // For an output with no memory.
  FASTOPS_DEVICE void assert_none() const {
    bool is_any = false;
#pragma unroll
    for (int i = 0; i < E; ++i)
      is_any |= distance(i / N) + i % N < share_.left && *slot_.address(i);
    assert_in_range(!is_any);
  }

  // For Path::kInterleaved. The member has the even elements, and the slot `odd` gets the others.

  FASTOPS_DEVICE void read_pairs(const Slot<T, E>& odd) const {
    Vec<T, P> pairs[2 * E / P];
    for_pair_accesses([&](int i) { pairs[2 * i / P] = Vec<T, P>::load(address_of_pair(i)); });
    prefetch_later_tile();
#pragma unroll
    for (int first = 0; first < E; first += N) {
      const auto half = [&](int which) {
        return Vec<T, N>::generate(
            [&](int i) { return pairs[2 * (first + i) / P][2 * i % P + which]; });
      };
      slot_.write(first, half(0));
      odd.write(first, half(1));
    }
  }

  FASTOPS_DEVICE void write_pairs(const Slot<T, E>& odd) const {
    for_pair_accesses([&](int first) {
      const Vec<T, N> halves[] = {slot_.template read<N>(first / N * N),
                                  odd.template read<N>(first / N * N)};
      Vec<T, P>::generate([&](int i) {
        return halves[i % 2][first % N + i / 2];
      }).store(address_of_pair(first));
    });
  }

  // Packed bits are bools in their slot. One multiplication spreads four bits over the bytes of a
  // word, and another packs them again.

  FASTOPS_DEVICE void prefetch_bits() const {
    for_accesses([&](int vector, int) { prefetch(data_ + bit_of(vector) / 8); });
  }

  FASTOPS_DEVICE void read_bits() const {
    uint32_t bits[kVectors] = {};
    for_accesses(
        [&](int vector, int) { bits[vector] = data_[bit_of(vector) / 8] >> bit_of(vector) % 8; });
    for_accesses([&](int vector, int) {
      Vec<uint8_t, N> bools;
#pragma unroll
      for (int i = 0; i < N / 4; ++i) {
        bools.words[i] = (bits[vector] >> 4 * i & 0xf) * 0x00204081 & 0x01010101;
        // If the compiler knows these bits, testing a byte takes three instructions, and not one.
        if constexpr (kIsSpecialized) bools.words[i] = value_barrier(bools.words[i]);
      }
      slot_.write(vector * N, bools);
    });
  }

  FASTOPS_DEVICE void write_bits() const {
    const auto pack = [](uint32_t bools) { return bools * 0x10204080 >> 28; };
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector) {
      const Vec<uint8_t, N> bools = slot_.template read<N>(vector * N);
      const uint32_t low = pack(bools.words[0]);
      // With vectors of four, two threads share a byte.
      const uint32_t high = N == 8 ? pack(bools.words[N / 8]) : shuffle_xor(low, 1);
      if (in_bounds(vector) && share_.first % 8 == 0) data_[bit_of(vector) / 8] = low | high << 4;
    }
  }

 private:
  static constexpr int kRank = kKnownGroup<kGroup>.rank;
  static constexpr bool kHasWholeRows = kKnownGroup<kGroup>.has_whole_rows;
  static constexpr int kVectors = E / N;
  static constexpr int L = std::min(N, kVecSizeOf<T>);      // The elements of one access,
  static constexpr int P = std::min(2 * N, kVecSizeOf<T>);  // and of one to pairs.

  struct Offsets {
    int of[kVectors];
  };

  FASTOPS_DEVICE int distance(int vector) const { return tile_.template distance<N>(vector); }
  FASTOPS_DEVICE int index_of(int vector) const { return share_.first + distance(vector); }
  FASTOPS_DEVICE bool in_bounds(int vector) const { return distance(vector) < share_.left; }
  FASTOPS_DEVICE unsigned bit_of(int vector) const { return first_ + offsets_.of[vector]; }

  FASTOPS_DEVICE T* address(int vector) const {
    return kPath == Path::kFlat ? own_data_ + distance(vector)
                                : data_ + static_cast<unsigned>(offsets_.of[vector]);
  }

  // The offset of element `e` of each vector.
  FASTOPS_DEVICE Offsets offsets_of(int e) const {
    Offsets offsets;
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector) {
      offsets.of[vector] = e ? tile_.within_piece(index_of(vector) + e) : index_of(vector);
    }
    if constexpr (kPath != Path::kFlat) group_.addressing.find<kRank>(offsets.of);
    return offsets;
  }

  // Calls f(vector, first element).
  template <typename F>
  FASTOPS_DEVICE void for_accesses(F f) const {
#pragma unroll
    for (int i = 0; i < E; i += L) {
      if (in_bounds(i / N)) f(i / N, i % N);
    }
  }

  // Calls f(the thread's first element in an access).
  template <typename F>
  FASTOPS_DEVICE void for_pair_accesses(F f) const {
#pragma unroll
    for (int i = 0; i < E; i += P / 2) {
      if (in_bounds(i / N)) f(i);
    }
  }

  FASTOPS_DEVICE T* address_of_pair(int element) const {
    return address(element / N) + element % N * 2;
  }

  FASTOPS_DEVICE void prefetch_later_tile() const {
    if constexpr (kPath == Path::kFlat) {
      if (offsets_.of[kVectors - 1] >= prefetch_end_) return;
      // Only the channels kernel may go downwards.
      using Distance = std::conditional_t<Tile::kHasChannels, int, unsigned>;
      const Distance ahead = prefetch_distance_;
      if (Tile::kHasChannels && offsets_.of[0] + static_cast<int>(ahead) < 0) return;
      const T* later = own_data_ + ahead;
#pragma unroll
      for (int vector = 0; vector < kVectors; ++vector) prefetch(later + distance(vector));
    } else if constexpr (!Tile::kHasChannels) {  // That kernel has no register to spare for it.
#pragma unroll
      for (int vector = 0; vector < kVectors; ++vector) {
        if (offsets_.of[vector] < prefetch_end_)
          prefetch(data_ + (offsets_.of[vector] + prefetch_distance_));
      }
    }
  }

  // A vector holds one row's value, or two where it crosses into the next.
  FASTOPS_DEVICE void read_repeated() const {
    const Divisor row = group_.row;
    T before[kVectors] = {}, after[kVectors] = {};
    for_accesses([&](int vector, int) { before[vector] = *address(vector); });
    if (kHasWholeRows || row.value() % N == 0) {
      return for_accesses([&](int vector, int e) {
        slot_.write(vector * N + e, Vec<T, L>::repeat(before[vector]));
      });
    }
    const Offsets lasts = offsets_of(N - 1);
    for_accesses([&](int vector, int) { after[vector] = data_[lasts.of[vector]]; });
    for_accesses([&](int vector, int e) {
      const int left = row.value() - row.divmod(index_of(vector)).remainder - e;
      slot_.write(vector * N + e, Vec<T, L>::splice(before[vector], after[vector], left));
    });
  }

  // Each vector is two aligned loads and a funnel shift. One that crosses the end of a row or of
  // the tensor is gathered afterwards.
  FASTOPS_DEVICE void read_shifted() const {
    constexpr int kBatch = std::min(E, 2 * L);  // Elements in flight.
    const Span<T, int> span{data_, group_.extent};
    const Offsets lasts = offsets_of(N - 1);
    uint32_t left_out = 0;  // A bit for the first element of each access.
#pragma unroll
    for (int batch = 0; batch < E; batch += kBatch) {
      Window windows[kBatch / L];
#pragma unroll
      for (int i = batch; i < batch + kBatch; i += L) {
        if (!in_bounds(i / N)) continue;
        const int first = offsets_.of[i / N];
        if (lasts.of[i / N] - first == N - 1 && span.template holds_window<L>(first + i % N)) {
          windows[(i - batch) / L].template load<L>(data_ + first + i % N);
        } else {
          left_out |= 1u << i;
        }
      }
#pragma unroll
      for (int i = batch; i < batch + kBatch; i += L) {
        if (!in_bounds(i / N) || left_out >> i & 1) continue;
        slot_.write(i, windows[(i - batch) / L].template extract<T, L>());
      }
    }
#pragma unroll 1
    for (int i = 0; left_out; i += L, left_out >>= L) {
      if (!(left_out & 1)) continue;
      int offsets[L];
#pragma unroll
      for (int e = 0; e < L; ++e) {
        offsets[e] = tile_.within_piece(index_of(i / N) + i % N + e);
      }
      group_.addressing.find<kRank>(offsets);
      slot_.write(i, Vec<T, L>::generate([&](int e) { return data_[offsets[e]]; }));
    }
  }

  const OperandGroup& group_;
  unsigned prefetch_distance_;
  unsigned prefetch_end_;  // Beyond this offset, a prefetch would leave the tensor.
  const Tile& tile_;
  Share share_;
  Offsets offsets_;

  T* data_ = nullptr;
  T* own_data_ = nullptr;  // Of a flat operand, whose vectors all share this register.
  Slot<T, E> slot_{nullptr};
  int first_ = 0;
};

}  // namespace fastops::fuse
