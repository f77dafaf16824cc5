// `Vec`, a register of kLanes floats, for the instruction set that this source is being compiled
// for. The build compiles each kernel once per set, with TS_ISA naming it.
//
// Kernels keep to plain structs and their own namespace. An inline function shared with other
// sources (std::vector's, say) would be compiled with these instructions too, and the linker might
// hand that copy to a processor without them.
//
// The less obvious operations of simd/*.h:
//   neg_mul_add(a, b, c)      c - a * b
//   rough_divide(a, b)        a / b to 14 bits or better
//   times_power_of_two(a, n)  a * 2^floor(n); anything at all if that is not a normal number
//   exponent_of(a)            floor(log2(a)) of a positive normal number
//   exchange<K>(a, b)         swaps the odd groups of K lanes in a with the even groups in b
#pragma once

#include <cstddef>
#include <cstdint>

#include "../math/scalar.h"
#include "isa.h"

#if defined(TS_ISA_avx512)
#include "simd/avx512.h"
#elif defined(TS_ISA_avx2)
#include "simd/avx2.h"
#elif defined(TS_ISA_neon)
#include "simd/neon.h"
#else
#include "simd/plain.h"
#endif

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define TS_FLATTEN
#define TS_APART inline __declspec(noinline)
#define TS_VECTORISE
#define TS_UNROLL_WARPS
#else
#define TS_FLATTEN __attribute__((flatten))  // inlines the lambdas too
// For functions that a blend seldom calls. Out of line, they take no registers from its inner loop.
#define TS_APART inline __attribute__((noinline, flatten))
// A loop over lanes that is unrolled first is never vectorised.
#define TS_VECTORISE _Pragma("GCC unroll 1")
// For loops over a fine tile. Fully unrolled, the plain kernels would be slow to compile.
#define TS_UNROLL_WARPS _Pragma("GCC unroll 2")
#endif

namespace tilesplat::TS_ISA {

constexpr Isa kIsa = Isa::TS_ISA;

TS_INLINE Mask operator>(Vec a, Vec b) { return b < a; }
TS_INLINE Mask operator>=(Vec a, Vec b) { return b <= a; }
TS_INLINE void put(float* address, Vec x) { store(address, x); }
TS_INLINE bool any(Mask m) { return lane_bits(m) != 0; }
TS_INLINE Vec& operator+=(Vec& a, Vec b) { return a = a + b; }

TS_INLINE Mask first_lanes_of(int count) {
  static constexpr float indices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_lanes(indices) < float(count);
}

TS_INLINE size_t lowest_bit(uint64_t bits) {
#if defined(_MSC_VER) && !defined(__clang__)
  unsigned long index;
  _BitScanForward64(&index, bits);
  return index;
#else
  return __builtin_ctzll(bits);
#endif
}

TS_INLINE void prefetch([[maybe_unused]] const void* address) {
#if defined(__GNUC__) || defined(__clang__)
  __builtin_prefetch(address);
#endif
}

// 2^x to 4e-6, and exact at whole x, so that 1 - alpha stays accurate as alpha nears 1.
template <class V>
TS_INLINE V fast_exp2(V x) {
  const V f = fraction(x);
  V p = mul_add(f, 0.01355575f, 0.05203237f);
  p = mul_add(p, f, 0.24137976f);
  p = mul_add(p, f, 0.69303212f);
  return times_power_of_two(mul_add(p, f, 1.0f), x);
}

TS_INLINE Vec exp2(Vec x) {
  const Vec bounded = clamp(x, Vec(-125.0f), Vec(126.0f)), whole = floor(bounded + 0.5f);
  const Vec t = (bounded - whole) * (1 / kLog2E);
  Vec series = 1.0f;
  TS_UNROLL
  for (int term = 7; term >= 1; --term) series = mul_add(series * (1.0f / float(term)), t, 1.0f);
  return times_power_of_two(series, whole);
}

// For positive normal x: 2 atanh((m - 1) / (m + 1)) is ln m, and converges fast near m = 1.
TS_INLINE Vec log2(Vec x) {
  const Vec whole = exponent_of(x * 1.41421356f), m = times_power_of_two(x, -whole);
  const Vec t = (m - 1.0f) / (m + 1.0f), tt = t * t;
  const Vec series = ((tt * (1 / 7.0f) + 1 / 5.0f) * tt + 1 / 3.0f) * tt + 1.0f;
  return mul_add(series * t, 2 * kLog2E, whole);
}

TS_INLINE Vec precise_affine(const float* w, Vec x, Vec y, Vec z) {
  float xs[kLanes], ys[kLanes], zs[kLanes];
  store(xs, x);
  store(ys, y);
  store(zs, z);
  for (int i = 0; i < kLanes; ++i) xs[i] = tilesplat::precise_affine(w, xs[i], ys[i], zs[i]);
  return load_lanes(xs);
}

// Transposes kLanes vectors.
template <int K = 1>
TS_INLINE void transpose(Vec* v) {
  if constexpr (K < kLanes) {
    TS_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (!(i & K)) exchange<K>(v[i], v[i + K]);
    }
    transpose<2 * K>(v);
  }
}

// Lane i of the result is the sum of the lanes of v[i], for i < Count <= kLanes. Overwrites v.
template <int Count, int K = 1>
TS_INLINE Vec sum_each(Vec* v) {
  if constexpr (K < kLanes) {
    TS_UNROLL
    for (int i = 0; i < Count; i += 2 * K) {
      Vec other = i + K < Count ? v[i + K] : Vec(0.0f);
      exchange<K>(v[i], other);
      v[i] += other;
    }
    return sum_each<Count, 2 * K>(v);
  } else {
    return v[0];
  }
}

TS_INLINE float sum_lanes(Vec x) {
  float lanes[kLanes];
  store(lanes, sum_each<1>(&x));
  return lanes[0];
}

// Reads `count` floats from each of the rows row_of(0) ... row_of(kLanes - 1), a lane to a row.
template <class RowOf>
TS_INLINE void load_columns(RowOf row_of, int count, Vec* columns) {
  for (int first = 0; first < count; first += kLanes) {
    const int n = count - first < kLanes ? count - first : kLanes;
    Vec square[kLanes];
    TS_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const float* row = row_of(lane) + first;
      square[lane] = n == kLanes ? load_lanes(row) : load_first(row, n);
    }
    transpose(square);
    TS_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i < n) columns[first + i] = square[i];
    }
  }
}

// The reverse of `load_columns`: writes the first `rows` rows of an array.
TS_INLINE void store_columns(float* first_row, ptrdiff_t stride, int rows, int count,
                             const Vec* columns) {
  for (int first = 0; first < count; first += kLanes) {
    const int n = count - first < kLanes ? count - first : kLanes;
    Vec square[kLanes];
    TS_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = i < n ? columns[first + i] : Vec(0.0f);
    transpose(square);
    TS_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane >= rows) break;
      float* row = first_row + lane * stride + first;
      n == kLanes ? store(row, square[lane]) : store_first(row, square[lane], n);
    }
  }
}

}  // namespace tilesplat::TS_ISA

namespace tilesplat {

template <>
TS_INLINE TS_ISA::Vec load<TS_ISA::Vec>(const float* address) {
  return TS_ISA::load_lanes(address);
}

}  // namespace tilesplat
