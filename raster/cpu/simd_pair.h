// `Warp`: the pixels that the blend takes at once, or the texels that a block decoder does.
//
// Where a fine tile is several registers, a warp is two, so that their long chains of dependent
// operations run side by side.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace tilesplat::TS_ISA {

struct TwoMasks {
  Mask a, b;
};

struct Two {
  Vec a, b;
  Two() = default;
  TS_INLINE Two(Vec a, Vec b) : a(a), b(b) {}
  TS_INLINE Two(Vec both) : a(both), b(both) {}
  TS_INLINE Two(float both) : a(both), b(both) {}
};

TS_INLINE Two operator+(Two x, Two y) { return {x.a + y.a, x.b + y.b}; }
TS_INLINE Two operator-(Two x, Two y) { return {x.a - y.a, x.b - y.b}; }
TS_INLINE Two operator*(Two x, Two y) { return {x.a * y.a, x.b * y.b}; }
TS_INLINE Two operator/(Two x, Two y) { return {x.a / y.a, x.b / y.b}; }
TS_INLINE Two operator-(Two x) { return {-x.a, -x.b}; }
TS_INLINE Two max(Two x, Two y) { return {max(x.a, y.a), max(x.b, y.b)}; }
TS_INLINE Two floor(Two x) { return {floor(x.a), floor(x.b)}; }
TS_INLINE Two sqrt(Two x) { return {sqrt(x.a), sqrt(x.b)}; }
TS_INLINE Two min(Two x, Two y) { return {min(x.a, y.a), min(x.b, y.b)}; }
TS_INLINE Two abs(Two x) { return {abs(x.a), abs(x.b)}; }
TS_INLINE Two negative_abs(Two x) { return {negative_abs(x.a), negative_abs(x.b)}; }
TS_INLINE Two fraction(Two x) { return {fraction(x.a), fraction(x.b)}; }
TS_INLINE Two rough_divide(Two x, Two y) {
  return {rough_divide(x.a, y.a), rough_divide(x.b, y.b)};
}
TS_INLINE Two mul_add(Two x, Two y, Two z) {
  return {mul_add(x.a, y.a, z.a), mul_add(x.b, y.b, z.b)};
}
TS_INLINE Two neg_mul_add(Two x, Two y, Two z) {
  return {neg_mul_add(x.a, y.a, z.a), neg_mul_add(x.b, y.b, z.b)};
}
TS_INLINE Two times_power_of_two(Two x, Two n) {
  return {times_power_of_two(x.a, n.a), times_power_of_two(x.b, n.b)};
}

TS_INLINE TwoMasks operator<(Two x, Two y) { return {x.a < y.a, x.b < y.b}; }
TS_INLINE TwoMasks operator<=(Two x, Two y) { return {x.a <= y.a, x.b <= y.b}; }
TS_INLINE TwoMasks operator>(Two x, Two y) { return y < x; }
TS_INLINE TwoMasks operator>=(Two x, Two y) { return y <= x; }
TS_INLINE TwoMasks operator&(TwoMasks m, TwoMasks n) { return {m.a & n.a, m.b & n.b}; }
TS_INLINE bool any(TwoMasks m) { return any(m.a) || any(m.b); }
TS_INLINE Two zero_unless(TwoMasks m, Two x) {
  return {zero_unless(m.a, x.a), zero_unless(m.b, x.b)};
}
TS_INLINE Two select(TwoMasks m, Two x, Two y) {
  return {select(m.a, x.a, y.a), select(m.b, x.b, y.b)};
}

TS_INLINE void store_warp(float* p, Vec x) { store(p, x); }
TS_INLINE void store_warp(float* p, Two x) {
  store(p, x.a);
  store(p + kLanes, x.b);
}

// Sums stay one register each.
TS_INLINE void accumulate(Vec& sum, Vec x) { sum += x; }
TS_INLINE void accumulate(Vec& sum, Vec x, Vec y) { sum = mul_add(x, y, sum); }
TS_INLINE void accumulate(Vec& sum, Two x) { sum += x.a + x.b; }
TS_INLINE void accumulate(Vec& sum, Two x, Two y) {
  sum = mul_add(x.b, y.b, mul_add(x.a, y.a, sum));
}

#if defined(TS_ISA_avx2) || defined(TS_ISA_neon)
using Warp = Two;
using WarpMask = TwoMasks;
TS_INLINE Vec half_of(Warp x, int i) { return i ? x.b : x.a; }
#else
using Warp = Vec;
using WarpMask = Mask;
TS_INLINE Vec half_of(Warp x, int) { return x; }
#endif

constexpr int kWarpPixels = sizeof(Warp) / sizeof(float);

}  // namespace tilesplat::TS_ISA

namespace tilesplat {

template <>
TS_INLINE TS_ISA::Two load<TS_ISA::Two>(const float* address) {
  return {TS_ISA::load_lanes(address), TS_ISA::load_lanes(address + TS_ISA::kLanes)};
}

}  // namespace tilesplat
