// One lane: standard C++, for any processor.
#pragma once

#include <cstdint>
#include <cstring>

namespace tilesplat::plain {

constexpr int kLanes = 1;

struct Mask {
  bool bits;
};

struct Vec {
  float v;
  Vec() = default;
  TS_INLINE Vec(float x) : v(x) {}
};

TS_INLINE Vec load_lanes(const float* p) { return *p; }
TS_INLINE void store(float* p, Vec x) { *p = x.v; }
TS_INLINE Vec load_first(const float* p, int n) { return n ? *p : 0.0f; }
TS_INLINE void store_first(float* p, Vec x, int n) {
  if (n) *p = x.v;
}
TS_INLINE void store_truncated(int* p, Vec x) { *p = fabsf(x.v) < 2e9f ? int(x.v) : 0; }

TS_INLINE Vec operator+(Vec a, Vec b) { return a.v + b.v; }
TS_INLINE Vec operator-(Vec a, Vec b) { return a.v - b.v; }
TS_INLINE Vec operator*(Vec a, Vec b) { return a.v * b.v; }
TS_INLINE Vec operator/(Vec a, Vec b) { return a.v / b.v; }
TS_INLINE Vec operator-(Vec a) { return -a.v; }
TS_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return a.v * b.v + c.v; }
TS_INLINE Vec neg_mul_add(Vec a, Vec b, Vec c) { return c.v - a.v * b.v; }
TS_INLINE Vec min(Vec a, Vec b) { return a.v < b.v ? a.v : b.v; }
TS_INLINE Vec max(Vec a, Vec b) { return a.v > b.v ? a.v : b.v; }
TS_INLINE Vec abs(Vec a) { return fabsf(a.v); }
TS_INLINE Vec negative_abs(Vec a) { return -fabsf(a.v); }
TS_INLINE Vec sqrt(Vec a) { return sqrtf(a.v); }
TS_INLINE Vec rough_divide(Vec a, Vec b) { return a / b; }
TS_INLINE Vec floor(Vec a) { return floorf(a.v); }
TS_INLINE Vec ceil(Vec a) { return ceilf(a.v); }
TS_INLINE Vec fraction(Vec a) { return a - floor(a); }
TS_INLINE Vec times_power_of_two(Vec a, Vec n) {
  int power;
  store_truncated(&power, floor(n));
  uint32_t bits;
  std::memcpy(&bits, &a.v, sizeof bits);
  bits += uint32_t(power) << 23;
  std::memcpy(&a.v, &bits, sizeof bits);
  return a;
}
TS_INLINE Vec exponent_of(Vec a) {
  uint32_t bits;
  std::memcpy(&bits, &a.v, sizeof bits);
  return float(bits >> 23) - 127.0f;
}

TS_INLINE Mask operator<(Vec a, Vec b) { return {a.v < b.v}; }
TS_INLINE Mask operator<=(Vec a, Vec b) { return {a.v <= b.v}; }
TS_INLINE Mask operator==(Vec a, Vec b) { return {a.v == b.v}; }
TS_INLINE Mask operator&(Mask a, Mask b) { return {a.bits && b.bits}; }
TS_INLINE Mask operator!(Mask m) { return {!m.bits}; }
TS_INLINE unsigned lane_bits(Mask m) { return m.bits; }
TS_INLINE Vec select(Mask m, Vec a, Vec b) { return m.bits ? a : b; }
TS_INLINE Vec zero_unless(Mask m, Vec a) { return m.bits ? a.v : 0.0f; }

template <int K>
void exchange(Vec& a, Vec& b);  // one lane has nothing to exchange

}  // namespace tilesplat::plain
