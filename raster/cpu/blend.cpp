// Blends one macro-tile, batch by batch: hoist, cull to fine tiles, blend. See warp.h.
// Leaves each entry's mask behind for the backward pass.
#include "warp.h"

namespace tilesplat {
using namespace TS_ISA;
namespace {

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

// Those of `candidates` in which every pixel has stopped.
TS_INLINE uint64_t opaque_tiles(const TilePixels& pixels, uint64_t candidates) {
  uint64_t opaque = 0;
  for (; candidates; candidates &= candidates - 1) {
    const int fine = lowest_bit(candidates);
    Vec clearest = load_lanes(pixels.at(fine));
    for (int lane = kLanes; lane < kFinePixels; lane += kLanes) {
      clearest = max(clearest, load_lanes(pixels.at(fine) + lane));
    }
    opaque |= uint64_t(!any(clearest > 0.0f)) << fine;
  }
  return opaque;
}

template <class V>
TS_INLINE void blend_entry(const Batch& batch, int entry, uint64_t mask, int channels,
                           const MacroTile& tile, const TilePixels& pixels) {
  const Exponent<Vec> exponent = batch.exponent(entry);
  const float* row = batch.rows[entry];
  Vec color[V::kChannels + 1];
  for (int c = 0; c < V::kChannels; ++c) color[c] = row[kHeadFloats + c];
  for (; mask; mask &= mask - 1) {
    const int fine = lowest_bit(mask);
    TS_UNROLL
    for (int lane = 0; lane < kFinePixels; lane += kLanes) {
      float* pixel = pixels.at(fine) + lane;
      Sample<V> sample(exponent, row, tile, fine, lane);
      if (sample.skippable(pixel)) continue;
      const Vec weight = sample.attenuate(pixel);
      for (int c = 0; c < channels; ++c) {
        float* sum = pixel + (1 + c) * kFinePixels;
        const Vec value = V::kChannels ? color[c] : Vec(row[kHeadFloats + c]);
        store(sum, mul_add(weight, value, load_lanes(sum)));
      }
    }
  }
}

TS_INLINE void write_pictures(const BlendJob& job, int channels, const TilePixels& pixels) {
  pixels.for_each_fine([&](int fine, int x, int y, int width, int height) {
    float* fields = pixels.at(fine);
    for (int lane = 0; lane < kFinePixels; lane += kLanes) {
      const Vec transmittance = abs(load_lanes(fields + lane));
      store(fields + lane, transmittance);
      for (int c = 0; c < channels; ++c) {
        float* sum = fields + (1 + c) * kFinePixels + lane;
        store(sum, mul_add(transmittance, job.background[c], load_lanes(sum)));
      }
    }
    write_fine_tile(fields, job.transmittance, 0, x, y, width, height);
    for (int c = 0; c < channels; ++c) {
      write_fine_tile(fields + (1 + c) * kFinePixels, job.image, c, x, y, width, height);
    }
  });
}

template <class V>
TS_FLATTEN int blend_tile(const BlendJob& job, const MacroTile tile, float* scratch) {
  const int channels = V::kChannels ? V::kChannels : job.channels;
  const TilePixels pixels(tile, 1 + channels, scratch);
  const bool cull = job.techniques.cull;
  uint64_t live = pixels.inside(), masks[kBatch];
  Batch batch;
  int first = 0;
  for (; first < tile.count && live; first += batch.size) {
    batch.fill(job.projected, tile, first, [&](int i, const Footprint<Vec>& footprints) {
      if (cull) fine_masks(footprints, tile, masks + i);
    });
    uint64_t touched = 0;
    for (int i = 0; i < batch.size; ++i) {
      const uint64_t mask = cull ? masks[i] & live : live;
      tile.masks[first + i] = mask;
      touched |= mask;
      blend_entry<V>(batch, i, mask, channels, tile, pixels);
    }
    live &= ~opaque_tiles(pixels, touched);
  }
  write_pictures(job, channels, pixels);
  return first;
}

}  // namespace

template <Isa>
int blend(const BlendJob& job, const MacroTile& tile, float* scratch) {
  return with_variant(job, [&](auto v) { return blend_tile<decltype(v)>(job, tile, scratch); });
}

template int blend<kIsa>(const BlendJob&, const MacroTile&, float*);

}  // namespace tilesplat
