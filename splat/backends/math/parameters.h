// The trainer's Gaussians: blocks of 16, stored [block][field][lane], so that neighbouring lanes
// read neighbouring floats. Keep in step with ../parameters.py.
#pragma once

#include "../../../raster/math/projection.h"
#include "../../../raster/math/sh.h"

namespace tilesplat {

constexpr int kBlockLanes = 16;

// Fields of the values. Harmonic k's RGB is at kSh + 3k.
constexpr int kMean = 0, kQuat = 3, kLogScale = 7, kLogit = 10, kSh = 11;
constexpr int kAdamFields = kSh + 3;  // higher harmonics need no moments: see adam.h

// Fields of the state. All start at zero.
constexpr int kFirstMoment = 0, kSecondMoment = kAdamFields;
constexpr int kFirstBias = 2 * kAdamFields, kSecondBias = kFirstBias + 1;
constexpr int kAbsgradSum = kSecondBias + 1, kVisibleCount = kAbsgradSum + 1;
constexpr int kStateFields = kVisibleCount + 1;

// The fields of one Gaussian, or of a vector of them.
template <class F>
struct Fields {
  float* first;

  TS_INLINE F operator[](int field) const { return load<F>(first + field * kBlockLanes); }
  TS_INLINE void set(int field, F value) const { put(first + field * kBlockLanes, value); }
  TS_INLINE Vec3<F> three(int field) const {
    return {(*this)[field], (*this)[field + 1], (*this)[field + 2]};
  }
  TS_INLINE auto harmonics() const {
    return [fields = *this](int k) { return fields.three(kSh + 3 * k); };
  }
};

struct FieldArray {
  float* blocks;
  int fields;

  template <class F>
  TS_INLINE Fields<F> at(int gaussian) const {
    const long long block = gaussian / kBlockLanes;
    return {blocks + block * fields * kBlockLanes + gaussian % kBlockLanes};
  }
};

template <class F>
TS_INLINE Gaussian<F> activated(const Fields<F>& values) {
  const Vec3<F> log2_scale = values.three(kLogScale) * F(kLog2E);
  return {values.three(kMean),
          {values[kQuat], values[kQuat + 1], values[kQuat + 2], values[kQuat + 3]},
          {exp2(log2_scale.x), exp2(log2_scale.y), exp2(log2_scale.z)},
          F(1) / (exp2(values[kLogit] * -kLog2E) + 1.0f)};
}

}  // namespace tilesplat
