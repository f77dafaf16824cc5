// The blend's derivative for one macro-tile. See pixels.h and blend_loop.h.
//
// It replays the forward pass, front to back. Each pixel starts with its whole colour dotted with
// its gradient, and takes off each Gaussian's share, which leaves what lies behind that Gaussian.
#include "blend_loop.h"

namespace tilesplat {
using namespace TS_ISA;
namespace {

constexpr int kBehind = 1 * kFinePixels, kGradients = 2 * kFinePixels;  // offsets of the fields

TS_APART void read_pictures(const BlendBackwardJob& job, int channels, const TilePixels pixels) {
  const auto copy = [](float* own, float given) { *own = given; };
  if (job.v_transmittance.data) {
    pixels.read(1, job.v_transmittance, 0, copy);
    pixels.read(1, job.forward.transmittance, 0, [](float* own, float given) { *own *= given; });
  }
  for (int c = 0; c < channels; ++c) {
    pixels.read(2 + c, job.v_image, c, copy);
    const ptrdiff_t gradient = (1 + c) * kFinePixels;
    pixels.read(1, job.forward.image, c,
                [=](float* own, float given) { *own += given * own[gradient]; });
  }
}

// Reduces `Count` vectors across their lanes into a row, padded with zeros to kRowAlignment.
template <int Count, int First = 0>
TS_INLINE void store_sums(Vec* sums, float* row) {
  if constexpr (First < kRowAlignment) {
    constexpr int left = Count - First, here = left < kLanes ? left : kLanes;
    if constexpr (here > 0) {
      store(row + First, sum_each<here>(sums + First));
    } else {
      store(row + First, 0.0f);
    }
    store_sums<Count, First + kLanes>(sums, row);
  }
}

// `sums` has a vector for each float of the output row: Moments, then the colour's gradient.
template <bool Absgrad>
TS_INLINE void add_sample(const Batch& batch, const Sample& sample, int channels, Vec* sums) {
  const Passage passage = attenuate(sample);
  const Warp odds = rough_divide(passage.alpha, Warp(1.0f) - passage.alpha);
  const float* color = batch.rows[sample.entry] + kHeadFloats;
  Warp shade;  // the Gaussian's colour, dotted with the pixel's gradient
  for (int c = 0; c < channels; ++c) {
    const Warp gradient = load<Warp>(sample.pixels + kGradients + c * kFinePixels);
    shade = c == 0 ? gradient * Warp(color[c]) : mul_add(gradient, Warp(color[c]), shade);
    accumulate(sums[kHeadFloats + c], passage.weight, gradient);
  }
  const Warp onward = load<Warp>(sample.pixels + kBehind);  // this Gaussian's share is still in it
  store_warp(sample.pixels + kBehind, neg_mul_add(passage.weight, shade, onward));
  const WarpMask free = passage.open & (sample.log2_alpha <= kMaxLog2Alpha);
  const Warp g = zero_unless(free, odds * (passage.before * shade - onward));
  const Warp gu = g * sample.u, gv = g * sample.v;
  accumulate(sums[0], gu);
  accumulate(sums[1], gv);
  accumulate(sums[2], gu, sample.u);
  accumulate(sums[3], gu, sample.v);
  accumulate(sums[4], gv, sample.v);
  accumulate(sums[5], g);
  if constexpr (Absgrad) {
    const Exponent<Vec> exponent = batch.exponent(sample.entry);
    accumulate(sums[6], abs(gu));
    accumulate(sums[7], abs(mul_add(gu, exponent.u_y, gv * exponent.v_y)));
  }
}

// Each variant is a function of its own, or they would compete for registers.
template <class V, bool Absgrad>
TS_APART void differentiate_batch(const BlendBackwardJob& job, const Batch& batch, int first,
                                  const MacroTile tile, const TilePixels given, float* scratch) {
  const int channels = V::kChannels ? V::kChannels : job.forward.channels;
  const TilePixels pixels = given.with_fields(2 + channels);
  const SlotSums out = job.sums;
  Vec registers[kHeadFloats + V::kChannels];
  Vec* sums =
      V::kChannels ? registers : reinterpret_cast<Vec*>(scratch + kMacroPixels * (2 + channels));
  const auto clear_sums = [&] {
    if constexpr (V::kChannels > 0) {
      TS_UNROLL
      for (Vec& sum : registers) sum = 0.0f;
    } else {
      for (int i = 0; i < out.stride; ++i) sums[i] = 0.0f;
    }
  };
  const auto add = [&](const Sample& s) { add_sample<Absgrad>(batch, s, channels, sums); };
  const auto write_sums = [&](size_t entry) {
    constexpr int kAhead = 8;  // rows are scattered, and a store that misses holds up the rest
    if (const int ahead = first + int(entry) + kAhead; ahead < tile.count) {
      prefetch(out.rows + size_t(tile.entries[ahead].slot) * out.stride);
    }
    const uint32_t slot = tile.entries[first + entry].slot;
    float* row = out.rows + size_t(slot) * out.stride;
    if constexpr (V::kChannels > 0) {
      store_sums<kHeadFloats + V::kChannels>(sums, row);
    } else {
      for (int i = 0; i < out.stride; i += kRowAlignment) {
        store_sums<kRowAlignment>(sums + i, row + i);
      }
    }
    out.written[slot] = 1;
    clear_sums();
  };
  clear_sums();
  blend_batch<V>(batch, tile.masks + first, tile, pixels, add, write_sums);
}

template <class V, bool Absgrad>
TS_FLATTEN void backward_tile(const BlendBackwardJob& job, const MacroTile& whole, float* scratch) {
  Windows<V> windows;
  const MacroTile tile = windows.attach(job.forward, whole);
  const int channels = V::kChannels ? V::kChannels : job.forward.channels;
  const TilePixels pixels(tile, 2 + channels, scratch);
  read_pictures(job, channels, pixels);
  Batch batch;
  for (int first = 0; first < tile.count; first += int(batch.size)) {
    batch.fill(job.forward.projected, tile, first, nullptr);
    const bool clips =
        windows.must_clip(tile.masks + first, batch.size, batch.nearest(), batch.furthest());
    const auto kernel = clips ? differentiate_batch<V, Absgrad>
                              : differentiate_batch<Variant<V::kChannels>, Absgrad>;
    kernel(job, batch, first, tile, pixels, scratch);
  }
}

}  // namespace

template <Isa>
void blend_backward(const BlendBackwardJob& job, const MacroTile& tile, float* scratch) {
  with_variant(job.forward, [&](auto v) {
    job.absgrad ? backward_tile<decltype(v), true>(job, tile, scratch)
                : backward_tile<decltype(v), false>(job, tile, scratch);
  });
}

template void blend_backward<kIsa>(const BlendBackwardJob&, const MacroTile&, float*);

}  // namespace tilesplat
