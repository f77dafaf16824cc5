// View-dependent colour from real spherical harmonics, in the order and signs of 3DGS.
#pragma once

#include "scalar.h"

namespace tilesplat {

constexpr int kMaxShDegree = 4;
constexpr int kMaxShCoefficients = (kMaxShDegree + 1) * (kMaxShDegree + 1);
constexpr float kShDc = 0.28209479177387814f;

// Harmonic (l, +-m) is polar(l, m, z) times the real or imaginary part of (x + iy)^m.
template <class F>
struct Polar {
  F value, slope;
};

template <class F>
TS_INLINE Polar<F> polar(int l, int m, F z) {
  const F zz = z * z;
  switch (10 * l + m) {
    case 10:
      return {z * 0.48860251f, F(0.48860251f)};
    case 11:
      return {F(-0.48860251f), F(0)};
    case 20:
      return {zz * 0.94617470f - 0.31539157f, z * 1.89234939f};
    case 21:
      return {z * -1.09254843f, F(-1.09254843f)};
    case 22:
      return {F(0.54627422f), F(0)};
    case 30:
      return {z * (zz * 1.86588166f - 1.11952900f), zz * 5.59764499f - 1.11952900f};
    case 31:
      return {zz * -2.28522900f + 0.45704580f, z * -4.57045799f};
    case 32:
      return {z * 1.44530572f, F(1.44530572f)};
    case 33:
      return {F(-0.59004359f), F(0)};
    case 40:
      return {zz * (zz * 3.70249414f - 3.17356641f) + 0.31735664f,
              z * (zz * 14.80997657f - 6.34713281f)};
    case 41:
      return {z * (zz * -4.68332580f + 2.00713963f), zz * -14.04997741f + 2.00713963f};
    case 42:
      return {zz * 3.31161144f - 0.47308735f, z * 6.62322287f};
    case 43:
      return {z * -1.77013077f, F(-1.77013077f)};
    default:
      return {F(0.62583574f), F(0)};
  }
}

// The direction from a camera to a Gaussian, and the harmonics there. Coefficients are read through
// `sh(k)`, which gives the RGB of harmonic k, so they may be stored in any way.
template <class F>
class Harmonics {
 public:
  TS_INLINE Harmonics(int degree, const Vec3<F>& mean, const float* camera_position)
      : degree_(degree) {
    const Vec3<F> offset = mean - spread<F>(camera_position);
    inverse_distance_ = F(1) / sqrt(dot(offset, offset));
    direction_ = offset * inverse_distance_;
  }

  // Calls visit(k, value, gradient by the direction) for each harmonic but the constant one.
  template <class Visit>
  TS_INLINE void for_each_higher(Visit visit) const {
    F real[kMaxShDegree + 1] = {F(1)}, imaginary[kMaxShDegree + 1] = {F(0)};
    TS_UNROLL
    for (int l = 1; l <= kMaxShDegree; ++l) {
      if (l > degree_) return;
      real[l] = direction_.x * real[l - 1] - direction_.y * imaginary[l - 1];
      imaginary[l] = direction_.x * imaginary[l - 1] + direction_.y * real[l - 1];
      const int middle = l * l + l;
      const Polar<F> zonal = polar(l, 0, direction_.z);
      visit(middle, zonal.value, Vec3<F>{F(0), F(0), zonal.slope});
      TS_UNROLL
      for (int m = 1; m <= kMaxShDegree; ++m) {
        if (m > l) break;
        const Polar<F> p = polar(l, m, direction_.z);
        const F a = p.value * float(m) * real[m - 1], b = p.value * float(m) * imaginary[m - 1];
        visit(middle - m, p.value * imaginary[m], Vec3<F>{b, a, p.slope * imaginary[m]});
        visit(middle + m, p.value * real[m], Vec3<F>{a, -b, p.slope * real[m]});
      }
    }
  }

  template <class Coefficients>
  TS_INLINE Vec3<F> color(Coefficients sh) const {
    Vec3<F> sum = sh(0) * F(kShDc) + Vec3<F>{F(0.5f), F(0.5f), F(0.5f)};
    for_each_higher([&](int k, F value, const Vec3<F>&) { sum = sum + sh(k) * value; });
    return {max(sum.x, F(0)), max(sum.y, F(0)), max(sum.z, F(0))};
  }

  // The part of a colour's gradient that passes the clamp at zero.
  TS_INLINE static Vec3<F> unclamped(const Vec3<F>& color, const Vec3<F>& v_color) {
    return {select(color.x > F(0), v_color.x, F(0)), select(color.y > F(0), v_color.y, F(0)),
            select(color.z > F(0), v_color.z, F(0))};
  }

  // The mean's gradient through the direction; the camera position's is its negative.
  template <class Coefficients>
  TS_INLINE Vec3<F> mean_gradient(Coefficients sh, const Vec3<F>& v_unclamped) const {
    Vec3<F> sum = {F(0), F(0), F(0)};
    for_each_higher(
        [&](int k, F, const Vec3<F>& gradient) { sum = sum + gradient * dot(sh(k), v_unclamped); });
    return (sum - direction_ * dot(sum, direction_)) * inverse_distance_;
  }

 private:
  int degree_;
  F inverse_distance_;
  Vec3<F> direction_;
};

}  // namespace tilesplat
