// Blends one macro-tile, batch by batch: hoist, cull to fine tiles, blend. See pixels.h and
// blend_loop.h. Leaves each entry's mask behind for the backward pass.
#include "blend_loop.h"

namespace tilesplat {
using namespace TS_ISA;
namespace {

// Returns the fine tiles among `candidates` in which every pixel has stopped.
TS_INLINE uint64_t opaque_tiles(const TilePixels& pixels, uint64_t candidates) {
  uint64_t opaque = 0;
  for (; candidates; candidates &= candidates - 1) {
    const size_t fine = lowest_bit(candidates);
    Vec clearest = load_lanes(pixels.at(fine));
    for (int lane = kLanes; lane < kFinePixels; lane += kLanes) {
      clearest = max(clearest, load_lanes(pixels.at(fine) + lane));
    }
    opaque |= uint64_t(!any(clearest > 0.0f)) << fine;
  }
  return opaque;
}

TS_APART void write_pictures(const BlendJob& job, int channels, const TilePixels pixels) {
  pixels.for_each_fine([&](int fine, int, int, int, int) {
    float* fields = pixels.at(fine);
    for (int lane = 0; lane < kFinePixels; lane += kLanes) {
      const Vec transmittance = abs(load_lanes(fields + lane));
      store(fields + lane, transmittance);
      for (int c = 0; c < channels; ++c) {
        float* sum = fields + (1 + c) * kFinePixels + lane;
        store(sum, mul_add(transmittance, job.background[c], load_lanes(sum)));
      }
    }
  });
  pixels.write(0, job.transmittance, 0);
  for (int c = 0; c < channels; ++c) pixels.write(1 + c, job.image, c);
}

// Calls visit(batch, its first entry, its masks) front to back, until the tile is opaque. Returns
// how many entries lead up to the last batch that touched it.
template <class Visit, class V = Variant<1>>
TS_INLINE int walk_batches(const Projected& projected, const MacroTile& tile,
                           const TilePixels& pixels, bool cull, Visit visit,
                           const Windows<V>& windows = {}) {
  uint64_t live = tile.count ? pixels.inside() & windows.meeting(0, INFINITY) : 0, culled[kBatch];
  Batch batch;
  int reached = 0;
  for (int first = 0; first < tile.count && live; first += int(batch.size)) {
    batch.fill(projected, tile, first, cull ? culled : nullptr);
    uint64_t touched = 0, *masks = tile.masks + first;
    const uint64_t open = live & windows.meeting(batch.nearest(), batch.furthest());
    for (size_t i = 0; i < batch.size; ++i) touched |= masks[i] = cull ? culled[i] & open : open;
    if (touched) reached = first + int(batch.size);
    visit(batch, first, masks);
    live &= ~opaque_tiles(pixels, touched) & windows.meeting(batch.furthest(), INFINITY);
  }
  return reached;
}

// Each variant is a function of its own, or they would compete for registers.
template <class V>
TS_APART void add_batch(const Batch& batch, const uint64_t* masks, const MacroTile tile,
                        const TilePixels pixels, int any_channels) {
  const int channels = V::kChannels ? V::kChannels : any_channels;
  const auto add_color = [&](const Sample& sample) {
    const Warp weight = attenuate(sample).weight;
    const float* color = batch.rows[sample.entry] + kHeadFloats;
    for (int c = 0; c < channels; ++c) {
      float* sum = sample.pixels + (1 + c) * kFinePixels;
      store_warp(sum, mul_add(weight, Warp(color[c]), load<Warp>(sum)));
    }
  };
  blend_batch<V>(batch, masks, tile, pixels.with_fields(1 + channels), add_color, [](size_t) {});
}

template <class V>
TS_FLATTEN int blend_tile(const BlendJob& job, const MacroTile& whole, float* scratch) {
  Windows<V> windows;
  const MacroTile tile = windows.attach(job, whole);
  const int channels = V::kChannels ? V::kChannels : job.channels;
  const TilePixels pixels(tile, 1 + channels, scratch);
  const auto visit = [&](const Batch& batch, int, const uint64_t* masks) {
    const bool clips = windows.must_clip(masks, batch.size, batch.nearest(), batch.furthest());
    (clips ? add_batch<V> : add_batch<Variant<V::kChannels>>)(batch, masks, tile, pixels, channels);
  };
  const int reached =
      walk_batches(job.projected, tile, pixels, job.techniques.cull, visit, windows);
  write_pictures(job, channels, pixels);
  return reached;
}

}  // namespace

template <Isa>
int blend(const BlendJob& job, const MacroTile& tile, float* scratch) {
  return with_variant(job, [&](auto v) { return blend_tile<decltype(v)>(job, tile, scratch); });
}

template <Isa>
TS_FLATTEN void weigh(const Projected& projected, const MacroTile& tile, float* slots,
                      float* scratch) {
  const TilePixels pixels(tile, 1, scratch);
  walk_batches(projected, tile, pixels, true, [&](const Batch& batch, int first, auto* masks) {
    Vec sum = 0.0f;
    const auto add_weight = [&](const Sample& sample) {
      const Warp weight = attenuate(sample).weight;
      accumulate(sum, weight, weight);
    };
    blend_batch<Variant<1>>(batch, masks, tile, pixels, add_weight, [&](size_t entry) {
      slots[tile.entries[first + entry].slot] = sum_lanes(sum);
      sum = 0.0f;
    });
  });
}

// A pixel's second field holds an integer's bits: one more than its Gaussian.
template <Isa>
TS_FLATTEN void find_medians(const Projected& projected, const MacroTile& tile, int32_t* gaussians,
                             int width, float* scratch) {
  const TilePixels pixels(tile, 2, scratch);
  walk_batches(projected, tile, pixels, true, [&](const Batch& batch, int first, auto* masks) {
    const auto note_crossing = [&](const Sample& sample) {
      const uint32_t number = tile.entries[first + sample.entry].key + 1;
      float bits, *found = sample.pixels + kFinePixels;
      memcpy(&bits, &number, sizeof bits);
      const Passage passage = attenuate(sample);
      const WarpMask crossed = passage.open & (passage.after <= Warp(0.5f));
      store_warp(sample.pixels, select(crossed, Warp(-1.0f), load<Warp>(sample.pixels)));
      store_warp(found, select(crossed, Warp(bits), load<Warp>(found)));
    };
    blend_batch<Variant<1>>(batch, masks, tile, pixels, note_crossing, [](size_t) {});
  });
  pixels.for_each_fine([&](int fine, int x, int y, int columns, int rows) {
    int32_t numbers[kFinePixels];
    memcpy(numbers, pixels.at(fine) + kFinePixels, sizeof numbers);
    for (int j = 0; j < rows; ++j) {
      int32_t* row = gaussians + ptrdiff_t(y + j) * width + x;
      for (int i = 0; i < columns; ++i) row[i] = numbers[j * kFineSize + i] - 1;
    }
  });
}

template int blend<kIsa>(const BlendJob&, const MacroTile&, float*);
template void weigh<kIsa>(const Projected&, const MacroTile&, float*, float*);
template void find_medians<kIsa>(const Projected&, const MacroTile&, int32_t*, int, float*);

}  // namespace tilesplat
