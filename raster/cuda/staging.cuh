// Moves a warp's 32 rows of a row-major array through shared memory. A lane that read or wrote its
// own row directly would touch another cache line than its neighbours in every instruction.
#pragma once

#include "warp.cuh"

namespace tilesplat {

template <int Count>
struct alignas(4 * Count) Floats {
  float values[Count];
};

// The first `Length` floats of each lane's row. Every lane must take part in every call.
template <int Length>
class StagedRows {
  static constexpr int kWidest = Length % 4 ? 1 : 4;
  // An odd number of the widest accesses, which keeps the lanes on different banks.
  static constexpr int kPitch = (Length / kWidest | 1) * kWidest;

 public:
  struct alignas(16) Memory {
    float values[kWarp * kPitch];
  };

  // `memory` is the warp's own. Some lane's row must be `wanted`, and the others are not touched.
  TS_INLINE StagedRows(Memory& memory, bool wanted)
      : memory_(memory.values), wanted_(__ballot_sync(kAllLanes, wanted)) {}

  TS_INLINE float* own() const { return memory_ + lane_id() * kPitch; }

  // `rows` is the row of the warp's first lane.
  TS_INLINE void load(const float* rows, int stride) const {
    for_each_part(rows, stride, [&](auto* staged, u32 row, u32 column) {
#if __CUDA_ARCH__ >= 800  // asynchronous copies, which need no registers
      if (!wanted(row)) return;
      const u32 to = u32(__cvta_generic_to_shared(staged));
      const float* from = rows + (row * stride + column);
      if constexpr (sizeof *staged == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
      } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
      }
#else  // a branch would make each load wait for the last, so a wanted row stands in for the others
      const float* from = rows + ((wanted(row) ? row : __ffs(wanted_) - 1) * stride + column);
      *staged = *reinterpret_cast<decltype(staged)>(const_cast<float*>(from));
#endif
    });
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncwarp();
  }

  TS_INLINE void store(float* rows, int stride) const {
    for_each_part(rows, stride, [&](auto* staged, u32 row, u32 column) {
      const auto part = *staged;
      if (wanted(row)) *reinterpret_cast<decltype(staged)>(rows + (row * stride + column)) = part;
    });
    __syncwarp();
  }

 private:
  TS_INLINE bool wanted(u32 row) const { return wanted_ >> row & 1; }

  // Calls visit(the staged part, its row, its first column), with lanes on neighbouring parts.
  template <class Visit>
  TS_INLINE void for_each_part(const float* rows, int stride, Visit visit) const {
    __syncwarp();
    if (kWidest == 4 && stride % 4 == 0 && u64(rows) % 16 == 0) {
      for_each_part_of<kWidest>(visit);
    } else {
      for_each_part_of<1>(visit);
    }
  }

  template <int Width, class Visit>
  TS_INLINE void for_each_part_of(Visit visit) const {
    constexpr u32 kParts = Length / Width;
#pragma unroll 12  // a whole row of SH degree 3, in 16-byte copies
    for (u32 i = 0; i < kParts; ++i) {
      const u32 part = i * kWarp + lane_id(), row = part / kParts, column = part % kParts * Width;
      visit(reinterpret_cast<Floats<Width>*>(memory_ + (row * kPitch + column)), row, column);
    }
  }

  float* memory_;
  u32 wanted_;
};

}  // namespace tilesplat
