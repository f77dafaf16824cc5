// Four lanes: NEON on 64-bit ARM.
#pragma once

#include <arm_neon.h>

namespace tilesplat::neon {

constexpr int kLanes = 4;

struct Mask {
  uint32x4_t bits;
};

struct Vec {
  float32x4_t v;
  Vec() = default;
  TS_INLINE Vec(float32x4_t lanes) : v(lanes) {}
  TS_INLINE Vec(float x) : v(vdupq_n_f32(x)) {}
};

TS_INLINE Vec load_lanes(const float* p) { return vld1q_f32(p); }
TS_INLINE void store(float* p, Vec x) { vst1q_f32(p, x.v); }
TS_INLINE Vec load_first(const float* p, int n) {
  float lanes[kLanes] = {};
  for (int i = 0; i < n; ++i) lanes[i] = p[i];
  return vld1q_f32(lanes);
}
TS_INLINE void store_first(float* p, Vec x, int n) {
  float lanes[kLanes];
  vst1q_f32(lanes, x.v);
  for (int i = 0; i < n; ++i) p[i] = lanes[i];
}
TS_INLINE void store_truncated(int* p, Vec x) { vst1q_s32(p, vcvtq_s32_f32(x.v)); }

TS_INLINE Vec operator+(Vec a, Vec b) { return vaddq_f32(a.v, b.v); }
TS_INLINE Vec operator-(Vec a, Vec b) { return vsubq_f32(a.v, b.v); }
TS_INLINE Vec operator*(Vec a, Vec b) { return vmulq_f32(a.v, b.v); }
TS_INLINE Vec operator/(Vec a, Vec b) { return vdivq_f32(a.v, b.v); }
TS_INLINE Vec operator-(Vec a) { return vnegq_f32(a.v); }
TS_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return vfmaq_f32(c.v, a.v, b.v); }
TS_INLINE Vec neg_mul_add(Vec a, Vec b, Vec c) { return vfmsq_f32(c.v, a.v, b.v); }
TS_INLINE Vec min(Vec a, Vec b) { return vminnmq_f32(a.v, b.v); }
TS_INLINE Vec max(Vec a, Vec b) { return vmaxnmq_f32(a.v, b.v); }
TS_INLINE Vec abs(Vec a) { return vabsq_f32(a.v); }
TS_INLINE Vec negative_abs(Vec a) { return -abs(a); }
TS_INLINE Vec sqrt(Vec a) { return vsqrtq_f32(a.v); }
TS_INLINE Vec rough_divide(Vec a, Vec b) { return a / b; }
TS_INLINE Vec floor(Vec a) { return vrndmq_f32(a.v); }
TS_INLINE Vec ceil(Vec a) { return vrndpq_f32(a.v); }
TS_INLINE Vec fraction(Vec a) { return a - floor(a); }
TS_INLINE Vec times_power_of_two(Vec a, Vec n) {
  const uint32x4_t shift = vshlq_n_u32(vreinterpretq_u32_s32(vcvtmq_s32_f32(n.v)), 23);
  return vreinterpretq_f32_u32(vaddq_u32(vreinterpretq_u32_f32(a.v), shift));
}
TS_INLINE Vec exponent_of(Vec a) {
  return Vec(vcvtq_f32_u32(vshrq_n_u32(vreinterpretq_u32_f32(a.v), 23))) - 127.0f;
}

TS_INLINE Mask operator<(Vec a, Vec b) { return {vcltq_f32(a.v, b.v)}; }
TS_INLINE Mask operator<=(Vec a, Vec b) { return {vcleq_f32(a.v, b.v)}; }
TS_INLINE Mask operator==(Vec a, Vec b) { return {vceqq_f32(a.v, b.v)}; }
TS_INLINE Mask operator&(Mask a, Mask b) { return {vandq_u32(a.bits, b.bits)}; }
TS_INLINE Mask operator!(Mask m) { return {vmvnq_u32(m.bits)}; }
TS_INLINE unsigned lane_bits(Mask m) {
  const uint32_t weights[kLanes] = {1, 2, 4, 8};
  return vaddvq_u32(vandq_u32(m.bits, vld1q_u32(weights)));
}
TS_INLINE Vec select(Mask m, Vec a, Vec b) { return vbslq_f32(m.bits, a.v, b.v); }
TS_INLINE Vec zero_unless(Mask m, Vec a) {
  return vreinterpretq_f32_u32(vandq_u32(m.bits, vreinterpretq_u32_f32(a.v)));
}

template <int K>
TS_INLINE void exchange(Vec& a, Vec& b) {
  const float32x4_t x = a.v, y = b.v;
  if constexpr (K == 1) {
    a = vtrn1q_f32(x, y);
    b = vtrn2q_f32(x, y);
  } else {
    a = vcombine_f32(vget_low_f32(x), vget_low_f32(y));
    b = vcombine_f32(vget_high_f32(x), vget_high_f32(y));
  }
}

}  // namespace tilesplat::neon
