// A macro-tile's pixels, for the forward and the backward blend. A lane is a pixel.
//
// A macro-tile's pixels stay in the first-level cache while its Gaussians go by in depth order,
// each visiting only the fine tiles in its mask. The backward pass thus keeps a Gaussian's sums in
// registers across all of them, and reduces across lanes once per macro-tile.
#pragma once

#include <string.h>

#include "simd_pair.h"

namespace tilesplat::TS_ISA {

// The blend's compile-time options. With zero channels, their number is given at run time.
template <int Channels, bool Clipped = false>
struct Variant {
  static constexpr int kChannels = Channels;
  static constexpr bool kClipped = Clipped;
};

template <class Run>
TS_INLINE auto with_variant(const BlendJob& job, Run run) {
  if (job.cell && job.channels == 3) return run(Variant<3, true>());
  if (job.cell && job.channels == 4) return run(Variant<4, true>());
  if (job.cell) return run(Variant<0, true>());
  if (job.channels == 3) return run(Variant<3>());
  if (job.channels == 4) return run(Variant<4>());
  if (job.channels == 1) return run(Variant<1>());
  return run(Variant<0>());
}

// Pixel centres within a macro-tile, by the fine tile's column or row, and the lane.
struct PixelCentres {
  alignas(64) float x[kFinePerSide][kFinePixels] = {}, y[kFinePerSide][kFinePixels] = {};

  constexpr PixelCentres() {
    for (int i = 0; i < kFinePerSide; ++i) {
      for (int pixel = 0; pixel < kFinePixels; ++pixel) {
        x[i][pixel] = float(i * kFineSize + pixel % kFineSize) + 0.5f;
        y[i][pixel] = float(i * kFineSize + pixel / kFineSize) + 0.5f;
      }
    }
  }
};
inline constexpr PixelCentres kCentres;

// The depths between which each pixel of a macro-tile is inside the cell, if there is one.
//
// A batch spans a narrow range of depths, so it usually lies wholly inside a fine tile's windows or
// wholly outside them. Only the batches that cross a wall need a test for each pixel.
template <class V>
class Windows {
 public:
  TS_INLINE MacroTile attach(const BlendJob& job, MacroTile tile) {
    if constexpr (V::kClipped) {
      if (tile.count) find(*job.cell, tile);
      tile.windows = depths_;
    }
    return tile;
  }

  // The fine tiles in which some pixel may be in the cell, at some depth between these.
  TS_INLINE uint64_t meeting(float nearest, float furthest) const {
    return where(widest_, furthest, nearest);
  }

  // Whether those fine tiles need a test for each pixel, between those depths.
  TS_INLINE bool must_clip(const uint64_t* masks, size_t count, float nearest,
                           float furthest) const {
    uint64_t touched = 0;
    for (size_t i = 0; V::kClipped && i < count; ++i) touched |= masks[i];
    return touched & ~where(narrowest_, nearest, furthest);
  }

 private:
  static constexpr int kFines = kFinePerSide * kFinePerSide;
  using Limits = float[2][V::kClipped ? kFines : 1];  // where each fine tile enters, and leaves

  // The fine tiles that have entered by one depth, and have not left by another.
  static TS_INLINE uint64_t where(const Limits& limits, float entered, float inside) {
    uint64_t found = V::kClipped ? 0 : ~uint64_t(0);
    for (int fine = 0; V::kClipped && fine < kFines; fine += kLanes) {
      const Mask holds =
          (load_lanes(limits[0] + fine) <= entered) & (load_lanes(limits[1] + fine) > inside);
      found |= uint64_t(lane_bits(holds)) << fine;
    }
    return found;
  }

  TS_APART void find(const Cell& cell, const MacroTile& tile) {
    for (int pixel = 0; pixel < kMacroPixels; pixel += kLanes) {
      const int fine = pixel / kFinePixels, lane = pixel % kFinePixels;
      const Vec x = load_lanes(kCentres.x[fine % kFinePerSide] + lane) + float(tile.x);
      const Vec y = load_lanes(kCentres.y[fine / kFinePerSide] + lane) + float(tile.y);
      const DepthWindow<Vec> window = window_at(cell, x, y);
      store(depths_ + 2 * fine * kFinePixels + lane, window.enter);
      store(depths_ + (2 * fine + 1) * kFinePixels + lane, window.leave);
    }
    for (int fine = 0; fine < kFines; fine += kLanes) {  // now a lane is a fine tile
      for (int side = 0; side < 2; ++side) {
        Vec pixels[kFinePixels];
        load_columns([&](int lane) { return depths_ + (2 * (fine + lane) + side) * kFinePixels; },
                     kFinePixels, pixels);
        Vec least = pixels[0], most = pixels[0];
        for (const Vec depth : pixels) least = min(least, depth), most = max(most, depth);
        store(widest_[side] + fine, side ? most : least);
        store(narrowest_[side] + fine, side ? least : most);
      }
    }
  }

  alignas(64) float depths_[V::kClipped ? 2 * kMacroPixels : 1];
  alignas(64) Limits widest_, narrowest_;
};

// A macro-tile's pixels as [fine tile][field][pixel]. Field 0 is the transmittance. A pixel that
// has stopped keeps it with the sign flipped, so that no later Gaussian passes the test.
class TilePixels {
 public:
  TS_INLINE TilePixels(const MacroTile& tile, int fields, float* memory)
      : tile_(tile), stride_(fields * kFinePixels), memory_(memory) {
    for_each_fine([&](int fine, int, int, int width, int height) {
      inside_ |= uint64_t(1) << fine;
      float* pixels = at(fine);
      for (size_t i = kFinePixels; i < stride_; i += kLanes) store(pixels + i, 0.0f);
      for (int i = 0; i < kFinePixels; i += kLanes) {
        const Mask inside = (load_lanes(kCentres.x[0] + i) < float(width)) &
                            (load_lanes(kCentres.y[0] + i) < float(height));
        store(pixels + i, zero_unless(inside, 1.0f));
      }
    });
  }

  // Returns a copy whose number of fields the compiler may know.
  TS_INLINE TilePixels with_fields(int fields) const {
    TilePixels copy = *this;
    copy.stride_ = fields * kFinePixels;
    return copy;
  }

  TS_INLINE float* at(size_t fine) const { return memory_ + fine * stride_; }
  TS_INLINE uint64_t inside() const { return inside_; }

  // Calls visit(fine tile, its x, y, width and height in the picture).
  template <class Visit>
  TS_INLINE void for_each_fine(Visit visit) const {
    for (int y = 0; y < tile_.height; y += kFineSize) {
      for (int x = 0; x < tile_.width; x += kFineSize) {
        const int fine = y / kFineSize * kFinePerSide + x / kFineSize;
        const int width = tile_.width - x, height = tile_.height - y;
        if (width >= kFineSize && height >= kFineSize) {  // constant sizes unroll
          visit(fine, tile_.x + x, tile_.y + y, kFineSize, kFineSize);
        } else {
          visit(fine, tile_.x + x, tile_.y + y, width < kFineSize ? width : kFineSize,
                height < kFineSize ? height : kFineSize);
        }
      }
    }
  }

  // Calls change(own, given) for each pixel: its value in a field, and in a channel of a picture.
  template <class Change>
  TS_INLINE void read(int field, const Picture& picture, int channel, Change change) const {
    for_each_run(picture, channel, [&](float* run, const float* from, ptrdiff_t step, int count) {
      float values[kFineSize];  // the compiler cannot know that the two never overlap
      for (int i = 0; i < count; ++i) values[i] = from[i * step];
      for (int i = 0; i < count; ++i) change(run + field * kFinePixels + i, values[i]);
    });
  }

  TS_INLINE void write(int field, const Picture& picture, int channel) const {
    for_each_run(picture, channel, [&](const float* run, float* to, ptrdiff_t step, int count) {
      float values[kFineSize];
      for (int i = 0; i < count; ++i) values[i] = run[field * kFinePixels + i];
      for (int i = 0; i < count; ++i) to[i * step] = values[i];
    });
  }

 private:
  // Calls visit(a fine tile's row in field 0, the same in the picture, its step there, its length),
  // in the picture's order. The usual steps and lengths are constants, which become vector moves.
  template <class Visit>
  TS_INLINE void for_each_run(const Picture picture, int channel, Visit visit) const {
    const ptrdiff_t step = picture.pixel_stride;
    float* row = picture.data + channel * picture.channel_stride + tile_.y * picture.row_stride +
                 tile_.x * step;
    for (int y = 0; y < tile_.height; ++y) {  // so that the rows' cache misses overlap
      for (int x = 0; x < tile_.width; x += 16) prefetch(row + y * picture.row_stride + x * step);
    }
    const int whole = tile_.width / kFineSize, rest = tile_.width % kFineSize;
    for (int y = 0; y < tile_.height; ++y, row += picture.row_stride) {
      float* runs = at(y / kFineSize * kFinePerSide) + y % kFineSize * kFineSize;
      if (step == 1 && whole == kFinePerSide) {
        TS_UNROLL
        for (int i = 0; i < kFinePerSide; ++i) {
          visit(runs + i * stride_, row + i * kFineSize, 1, kFineSize);
        }
      } else {
        for (int i = 0; i < whole; ++i) {
          visit(runs + i * stride_, row + i * kFineSize * step, step, kFineSize);
        }
        if (rest) visit(runs + whole * stride_, row + whole * kFineSize * step, step, rest);
      }
    }
  }

  const MacroTile tile_;
  size_t stride_;
  float* const memory_;
  uint64_t inside_ = 0;
};

}  // namespace tilesplat::TS_ISA
