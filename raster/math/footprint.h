// A Gaussian on the screen, and the rules by which it is blended.
//
// With (dx, dy) a pixel's offset from the centre, alpha = opacity * exp(-(U^2 + V^2) / 2), where
//   U = inverse_x * (dx - shear * dy),   V = inverse_y * dy.
// That is the Cholesky factor of the usual conic. It costs the same five multiply-adds a pixel, but
// long thin Gaussians keep their precision, and each row of the ellipse is one square root.
#pragma once

#include "scalar.h"

namespace tilesplat {

constexpr float kMinLog2Alpha = -7.994353436858858f;      // 1/255: anything fainter is skipped
constexpr float kMaxLog2Alpha = -0.0014434168696687186f;  // 0.999
constexpr float kMinTransmittance = 1e-4f;
// Scales U and V to u and v, so that log2(alpha) = log2(opacity) - u^2 - v^2.
constexpr float kWhiten = 0.8493218002880191f;

// Projected Gaussians are rows of floats: a Footprint, then the colour channels. Their gradients
// use the same rows. Keep in step with rows.py.
constexpr int kHeadFloats = 8;
constexpr int kRowAlignment = 16;  // one cache line

template <class F>
struct Footprint {
  F x, y, inverse_x, shear, inverse_y, opacity, depth, log2_opacity;
};

// The exponent's six coefficients in the pixel coordinates of one tile:
//   u = u_x * x + u_y * y + u_0,   v = v_y * y + v_0,   log2(alpha) = peak - u^2 - v^2.
template <class F>
struct Exponent {
  F u_x, u_y, u_0, v_y, v_0, peak;
};

template <class F>
TS_INLINE Exponent<F> hoist(const Footprint<F>& f, float tile_x, float tile_y) {
  const F u_x = f.inverse_x * kWhiten, v_y = f.inverse_y * kWhiten;
  const F dx = F(tile_x) - f.x, dy = F(tile_y) - f.y;
  return {u_x, -u_x * f.shear, u_x * (dx - f.shear * dy), v_y, v_y * dy, f.log2_opacity};
}

// What the backward blend sums over a Gaussian's pixels, with g = dLoss / d ln(alpha). They are
// centred on the Gaussian, so the sums of different tiles simply add.
template <class F>
struct Moments {
  F gu, gv, guu, guv, gvv, g;
  F abs_x;  // |g u|
  F abs_y;  // |g (u u_y + v v_y)|
};

// `depth` and `log2_opacity` have no gradient through the blend, and are zero in the result.
template <class F>
TS_INLINE Footprint<F> footprint_gradient(const Footprint<F>& f, const Moments<F>& m) {
  constexpr float first = 1 / kWhiten, second = first * first;
  const F v_x = m.gu * first * f.inverse_x;
  const F sigma_y = F(1) / f.inverse_y;
  return {v_x,
          m.gv * first * f.inverse_y - v_x * f.shear,
          m.guu * -second / f.inverse_x,
          m.guv * second * f.inverse_x * sigma_y,
          m.gvv * -second * sigma_y,
          m.g / f.opacity,
          F(0),
          F(0)};
}

template <class F>
struct Vec2 {
  F x, y;
};

// The centre's gradient with each pixel's share made positive (AbsGS).
template <class F>
TS_INLINE Vec2<F> absolute_gradient(const Footprint<F>& f, const Moments<F>& m) {
  return {m.abs_x * f.inverse_x * (1 / kWhiten), m.abs_y * (1 / (kWhiten * kWhiten))};
}

}  // namespace tilesplat
