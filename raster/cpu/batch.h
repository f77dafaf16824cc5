// A macro-tile's Gaussians, a batch at a time: hoisted, and culled to fine tiles.
#pragma once

#include "rows.h"

namespace tilesplat::TS_ISA {

// Opaque fine tiles are retired between batches.
constexpr int kBatch = 64;

// The fine tiles that each lane's ellipse touches. A row's bits are 2^end - 2^first, and a float
// holds three rows exactly, so this needs no integer vectors.
TS_INLINE void fine_masks(const Footprint<Vec>& footprints, const MacroTile& tile,
                          uint64_t* masks) {
  constexpr int kRowsPerWord = 3, kWords = 3;
  const Ellipse<Vec> ellipse(footprints, float(tile.x), float(tile.y));
  Vec words[kWords] = {};
  TS_UNROLL
  for (int row = 0; row < kFinePerSide; ++row) {
    const Span<Vec> span = ellipse.row(float(row * kFineSize), kFineSize, kFineSize, kFinePerSide);
    const Vec unit = float(1 << (row % kRowsPerWord * kFinePerSide));
    words[row / kRowsPerWord] +=
        max(times_power_of_two(unit, span.end) - times_power_of_two(unit, span.first), 0.0f);
  }
  int bits[kWords][kLanes];
  for (int word = 0; word < kWords; ++word) store_truncated(bits[word], words[word]);
  for (int lane = 0; lane < kLanes; ++lane) {
    masks[lane] = uint64_t(uint32_t(bits[0][lane])) | uint64_t(uint32_t(bits[1][lane])) << 24 |
                  uint64_t(uint32_t(bits[2][lane])) << 48;
  }
}

// The hoisted exponents of up to kBatch entries. While they are made, a lane is a Gaussian.
struct Batch {
  alignas(64) float u_x[kBatch], u_y[kBatch], u_0[kBatch], v_y[kBatch], v_0[kBatch], peak[kBatch];
  const float* rows[kBatch];
  size_t size;

  // Also finds the `masks` [kBatch], unless that is null.
  TS_APART void fill(const Projected& projected, const MacroTile& tile, int first,
                     uint64_t* masks) {
    const auto row_at = [&](int i) {
      const uint32_t gaussian = tile.entries[i < tile.count ? i : tile.count - 1].key;
      return projected.rows + ptrdiff_t(gaussian) * projected.stride;
    };
    size = tile.count - first < kBatch ? tile.count - first : kBatch;
    for (int i = 0; i < int(size); i += kLanes) {
      for (int lane = i; lane < i + kLanes; ++lane) {
        rows[lane] = row_at(first + lane);
        prefetch(row_at(first + kBatch + lane));
      }
      const Footprint<Vec> footprints = load_footprints([&](int lane) { return rows[i + lane]; });
      const Exponent<Vec> e = hoist(footprints, float(tile.x), float(tile.y));
      store(u_x + i, e.u_x);
      store(u_y + i, e.u_y);
      store(u_0 + i, e.u_0);
      store(v_y + i, e.v_y);
      store(v_0 + i, e.v_0);
      store(peak + i, e.peak);
      if (masks) fine_masks(footprints, tile, masks + i);
    }
  }

  TS_INLINE float depth(size_t i) const {
    return reinterpret_cast<const Footprint<float>*>(rows[i])->depth;
  }
  TS_INLINE float nearest() const { return depth(0); }
  TS_INLINE float furthest() const { return depth(size - 1); }

  TS_INLINE Exponent<Vec> exponent(size_t i) const {
    return {u_x[i], u_y[i], u_0[i], v_y[i], v_0[i], peak[i]};
  }
};

}  // namespace tilesplat::TS_ISA
