// A photo's own exposure: applying it to a render, and the sums from which the host learns it.
// ../camera_stats.py does the same in plain torch.
#pragma once

#include "../../../raster/math/scalar.h"

namespace tilesplat {

// All floats, so that Python can hand it over as an array.
struct Exposure {
  float gain[3];
  float white;  // a photo this bright may have been clipped, so a brighter render matches it
};

template <class F>
TS_INLINE F exposed(F drawn, F photo, float gain, float white) {
  const F lit = drawn * gain;
  return select(photo >= F(white), min(lit, photo), lit);
}

// The derivative of `exposed`, given the sum and the difference of its result and the photo.
template <class F>
TS_INLINE F exposed_slope(F sum, F difference, float gain, float white) {
  return select((difference == F(0)) & (sum >= F(2 * white)), F(0), F(gain));
}

// Sums over a grid of pixels. For each channel, render times render and render times photo; the
// same for differences from a partner some way off; and the squares of the error and of the
// render's slopes.
constexpr int kDrawnLight = 0, kPhotoLight = 3, kDrawnContrast = 6, kPhotoContrast = 9;
constexpr int kSquaredError = 12, kSquaredSlope = 13, kExposureSums = 14;
// How many grid points right and down the partner is: far enough that blur hardly matters.
constexpr int kPartnerSteps = 2;

struct ExposureStatsJob {
  const float* image;          // [3, H, W]
  const unsigned char* photo;  // [H, W, photo_channels]; a fourth channel is premultiplied alpha
  const unsigned char* mask;   // [H, W], or null
  float* sums;                 // [kExposureSums], added to
  int width, height, photo_channels, stride;
  int top, bottom;  // the grid's first row, and where it ends
  float background[3];
  Exposure exposure;

  struct Sample {
    float drawn, photo;
    bool counts, opaque;
  };

  TS_INLINE Sample sample(int channel, long long place) const {
    const unsigned char* pixel = photo + place * photo_channels;
    const float clear = photo_channels == 4 ? float(255 - pixel[3]) : 0;
    const float drawn = image[(long long)channel * width * height + place];
    const float target = (float(pixel[channel]) + clear * background[channel]) * (1 / 255.0f);
    const bool clipped = target >= exposure.white && drawn * exposure.gain[channel] >= target;
    return {drawn, target, !clipped && (!mask || mask[place]), clear == 0};
  }

  TS_INLINE void add_pixel(int x, int y, float* out) const {
    if (x + 1 >= width || y + 1 >= height || y >= bottom) return;
    const int reach = kPartnerSteps * stride;
    const bool paired = x + reach + 1 < width && y + reach + 1 < height;
    const long long place = (long long)y * width + x;
    TS_UNROLL
    for (int c = 0; c < 3; ++c) {
      const Sample here = sample(c, place);
      if (!here.counts) continue;
      const float* drawn = image + (long long)c * width * height + place;
      const float gain = exposure.gain[c], error = here.drawn * gain - here.photo;
      const float across = (drawn[1] - drawn[0]) * gain, down = (drawn[width] - drawn[0]) * gain;
      out[kSquaredError] += error * error;
      out[kSquaredSlope] += across * across + down * down;
      if (!here.opaque) continue;
      out[kDrawnLight + c] += here.drawn * here.drawn;
      out[kPhotoLight + c] += here.drawn * here.photo;
      if (!paired) continue;
      const Sample there = sample(c, place + (long long)reach * (width + 1));
      const float contrast = there.counts && there.opaque ? there.drawn - here.drawn : 0;
      out[kDrawnContrast + c] += contrast * contrast;
      out[kPhotoContrast + c] += contrast * (there.photo - here.photo);
    }
  }
};

}  // namespace tilesplat
