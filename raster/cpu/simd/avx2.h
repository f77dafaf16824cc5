// Eight lanes: AVX2 and FMA.
#pragma once

#include <immintrin.h>

namespace tilesplat::avx2 {

constexpr int kLanes = 8;

struct Mask {
  __m256 bits;
};

struct Vec {
  __m256 v;
  Vec() = default;
  TS_INLINE Vec(__m256 lanes) : v(lanes) {}
  TS_INLINE Vec(float x) : v(_mm256_set1_ps(x)) {}
};

TS_INLINE __m256i first_lanes(int n) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

TS_INLINE Vec load_lanes(const float* p) { return _mm256_loadu_ps(p); }
TS_INLINE void store(float* p, Vec x) { _mm256_storeu_ps(p, x.v); }
TS_INLINE Vec load_first(const float* p, int n) { return _mm256_maskload_ps(p, first_lanes(n)); }
TS_INLINE void store_first(float* p, Vec x, int n) {  // masked stores are slow on AMD
  alignas(32) float lanes[kLanes];
  _mm256_store_ps(lanes, x.v);
  for (int i = 0; i < n; ++i) p[i] = lanes[i];
}
TS_INLINE void store_truncated(int* p, Vec x) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), _mm256_cvttps_epi32(x.v));
}

TS_INLINE Vec operator+(Vec a, Vec b) { return _mm256_add_ps(a.v, b.v); }
TS_INLINE Vec operator-(Vec a, Vec b) { return _mm256_sub_ps(a.v, b.v); }
TS_INLINE Vec operator*(Vec a, Vec b) { return _mm256_mul_ps(a.v, b.v); }
TS_INLINE Vec operator/(Vec a, Vec b) { return _mm256_div_ps(a.v, b.v); }
TS_INLINE Vec operator-(Vec a) { return _mm256_xor_ps(a.v, _mm256_set1_ps(-0.0f)); }
TS_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a.v, b.v, c.v); }
TS_INLINE Vec neg_mul_add(Vec a, Vec b, Vec c) { return _mm256_fnmadd_ps(a.v, b.v, c.v); }
TS_INLINE Vec min(Vec a, Vec b) { return _mm256_min_ps(a.v, b.v); }
TS_INLINE Vec max(Vec a, Vec b) { return _mm256_max_ps(a.v, b.v); }
TS_INLINE Vec abs(Vec a) { return _mm256_andnot_ps(_mm256_set1_ps(-0.0f), a.v); }
TS_INLINE Vec negative_abs(Vec a) { return _mm256_or_ps(a.v, _mm256_set1_ps(-0.0f)); }
TS_INLINE Vec sqrt(Vec a) { return _mm256_sqrt_ps(a.v); }
TS_INLINE Vec rough_divide(Vec a, Vec b) { return a / b; }
TS_INLINE Vec floor(Vec a) { return _mm256_floor_ps(a.v); }
TS_INLINE Vec ceil(Vec a) { return _mm256_ceil_ps(a.v); }
TS_INLINE Vec fraction(Vec a) { return a - floor(a); }
TS_INLINE Vec times_power_of_two(Vec a, Vec n) {
  const __m256i shift = _mm256_slli_epi32(_mm256_cvttps_epi32(floor(n).v), 23);
  return _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(a.v), shift));
}
TS_INLINE Vec exponent_of(Vec a) {
  return Vec(_mm256_cvtepi32_ps(_mm256_srli_epi32(_mm256_castps_si256(a.v), 23))) - 127.0f;
}

TS_INLINE Mask operator<(Vec a, Vec b) { return {_mm256_cmp_ps(a.v, b.v, _CMP_LT_OQ)}; }
TS_INLINE Mask operator<=(Vec a, Vec b) { return {_mm256_cmp_ps(a.v, b.v, _CMP_LE_OQ)}; }
TS_INLINE Mask operator==(Vec a, Vec b) { return {_mm256_cmp_ps(a.v, b.v, _CMP_EQ_OQ)}; }
TS_INLINE Mask operator&(Mask a, Mask b) { return {_mm256_and_ps(a.bits, b.bits)}; }
TS_INLINE Mask operator!(Mask m) {
  return {_mm256_xor_ps(m.bits, _mm256_castsi256_ps(_mm256_set1_epi32(-1)))};
}
TS_INLINE unsigned lane_bits(Mask m) { return unsigned(_mm256_movemask_ps(m.bits)); }
TS_INLINE Vec select(Mask m, Vec a, Vec b) { return _mm256_blendv_ps(b.v, a.v, m.bits); }
TS_INLINE Vec zero_unless(Mask m, Vec a) { return _mm256_and_ps(m.bits, a.v); }

template <int K>
TS_INLINE void exchange(Vec& a, Vec& b) {
  const __m256 x = a.v, y = b.v;
  if constexpr (K == 1) {
    a = _mm256_blend_ps(x, _mm256_moveldup_ps(y), 0xaa);
    b = _mm256_blend_ps(y, _mm256_movehdup_ps(x), 0x55);
  } else if constexpr (K == 2) {
    a = _mm256_shuffle_ps(x, y, 0x44);
    b = _mm256_shuffle_ps(x, y, 0xee);
  } else {
    a = _mm256_permute2f128_ps(x, y, 0x20);
    b = _mm256_permute2f128_ps(x, y, 0x31);
  }
}

}  // namespace tilesplat::avx2
