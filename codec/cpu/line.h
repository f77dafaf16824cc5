// Fits what every block format is made of: a few evenly spaced points between two endpoints, to
// sixteen weighted texels. A lane is a block, so nothing is ever summed across lanes.
#pragma once

#include "../../raster/cpu/simd.h"
#include "kernels.h"

namespace tilesplat::TS_ISA {

struct Texels {
  Vec values[3][kTexels], weights[kTexels];
};

// The endpoints that one channel can have. Using only every `stride`th code makes them cheaper to
// store, where the codes are finer than the error is worth.
struct Endpoints {
  int bits, stride;

  // Seven bits get a zero below them, fewer repeat their top bits.
  TS_INLINE float unit() const { return bits == 7 ? 2.0f : bits == 6 ? 4.0625f : 8.25f; }
  TS_INLINE Vec value(Vec code) const { return floor(code * unit()); }

  TS_INLINE Vec nearest(Vec texel, int channel) const {
    const float zero = tilesplat::floor(zero_texel(channel) / unit() + 0.5f);
    const Vec steps = floor((texel * (1 / unit()) - zero) * (1.0f / float(stride)) + 0.5f);
    return clamp(steps * float(stride) + zero, Vec(0.0f), Vec(float((1 << bits) - 1)));
  }
};

// A line through the channels from First to First + Count, with indices of Width bits.
template <int First, int Count, int Width, bool Bc1 = false>
class Line {
 public:
  static constexpr float kLast = (1 << Width) - 1;

  Vec codes[2][3], indices[kTexels];  // indices count from endpoint 0 to endpoint 1
  Vec decoded[3][kTexels], error;

  TS_INLINE Line(const Texels& texels, const Endpoints (&grids)[3]) : texels_(texels) {
    start();
    for (int round = 0; round < kRounds; ++round) {
      assign();
      refit();
    }
    for (int end = 0; end < 2; ++end) {
      each([&](int c) {
        codes[end][c] = grids[c].nearest(ends_[end][c], c);
        ends_[end][c] = grids[c].value(codes[end][c]);
      });
    }
    assign();
    decode();
  }

 private:
  static constexpr int kRounds = 3, kPowerSteps = 3;
  static constexpr float kTiny = 1e-20f;

  template <class Visit>
  TS_INLINE static void each(Visit visit) {
    TS_UNROLL
    for (int c = First; c < First + Count; ++c) visit(c);
  }

  // Places endpoints on the principal axis to suit a Gaussian, within the outermost texels.
  TS_INLINE void start() {
    Vec total = kTiny, spread[3][3] = {}, axis[3];
    each([&](int c) { mean_[c] = 0.0f; });
    for (int i = 0; i < kTexels; ++i) {
      total += texels_.weights[i];
      each([&](int c) { mean_[c] += texels_.weights[i] * texels_.values[c][i]; });
    }
    inverse_total_ = Vec(1.0f) / total;
    each([&](int c) { mean_[c] = mean_[c] * inverse_total_; });
    for (int i = 0; i < kTexels; ++i) {
      const Vec share = texels_.weights[i] * inverse_total_;
      each([&](int c) {
        each([&](int d) { spread[c][d] += offset(c, i) * share * offset(d, i); });
      });
    }
    Vec largest = -1.0f, variance = 0.0f;
    each([&](int c) { axis[c] = 0.0f; });
    each([&](int c) {
      each([&](int d) { axis[d] = select(spread[c][c] > largest, Vec(float(c == d)), axis[d]); });
      largest = max(largest, spread[c][c]);
    });
    for (int step = 0; step < (Count > 1 ? kPowerSteps : 1); ++step) {
      Vec next[3] = {}, squared = kTiny;
      each([&](int c) { each([&](int d) { next[c] += spread[c][d] * axis[d]; }); });
      each([&](int c) { squared += next[c] * next[c]; });
      variance = sqrt(squared);
      each([&](int c) { axis[c] = next[c] / variance; });
    }
    Vec low = 0.0f, high = 0.0f;
    for (int i = 0; i < kTexels; ++i) {
      Vec along = 0.0f;
      each([&](int c) { along += offset(c, i) * axis[c]; });
      low = min(low, along), high = max(high, along);
    }
    const Vec limit = sqrt(variance) * (Width == 2 ? 1.7f : Width == 3 ? 3.0f : 4.5f);
    each([&](int c) {
      ends_[0][c] = mean_[c] + axis[c] * max(low, -limit);
      ends_[1][c] = mean_[c] + axis[c] * min(high, limit);
    });
  }

  TS_INLINE void assign() {
    Vec axis[3], squared = 1e-6f, start = 0.5f;
    each([&](int c) { axis[c] = ends_[1][c] - ends_[0][c], squared += axis[c] * axis[c]; });
    const Vec scale = Vec(kLast) / squared;
    each([&](int c) { axis[c] = axis[c] * scale, start = start - ends_[0][c] * axis[c]; });
    for (int i = 0; i < kTexels; ++i) {
      Vec along = start;
      each([&](int c) { along += texels_.values[c][i] * axis[c]; });
      indices[i] = clamp(floor(along), Vec(0.0f), Vec(kLast));
    }
  }

  // Solves for the least-squares endpoints, given the indices.
  TS_INLINE void refit() {
    Vec first = 0.0f, second = 0.0f, cross[3] = {};
    for (int i = 0; i < kTexels; ++i) {
      const Vec weighted = texels_.weights[i] * indices[i];
      first += weighted, second += weighted * indices[i];
      each([&](int c) { cross[c] += weighted * offset(c, i); });
    }
    const Vec middle = first * inverse_total_;
    const Vec scale =
        inverse_total_ / (max(second * inverse_total_ - middle * middle, 0.0f) + 1e-3f);
    each([&](int c) {
      const Vec slope = cross[c] * scale;
      ends_[0][c] = clamp(mean_[c] - slope * middle, Vec(0.0f), Vec(255.0f));
      ends_[1][c] = clamp(mean_[c] + slope * (Vec(kLast) - middle), Vec(0.0f), Vec(255.0f));
    });
  }

  TS_INLINE void decode() {
    error = 0.0f;
    for (int i = 0; i < kTexels; ++i) {
      const Vec share = Bc1 ? indices[i] * (1 / kLast) : bc7_share(indices[i], Width);
      each([&](int c) {
        decoded[c][i] = Bc1 ? bc1_between(ends_[0][c], ends_[1][c], share)
                            : bc7_between(ends_[0][c], ends_[1][c], share);
        const Vec miss = decoded[c][i] - texels_.values[c][i];
        error += texels_.weights[i] * miss * miss;
      });
    }
  }

  TS_INLINE Vec offset(int c, int i) const { return texels_.values[c][i] - mean_[c]; }

  const Texels& texels_;
  Vec mean_[3], inverse_total_, ends_[2][3];
};

}  // namespace tilesplat::TS_ISA
