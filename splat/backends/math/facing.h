// The channels that a Gaussian adds to its row when surfaces are trained, and their derivative.
// ../losses/surface.py does the same in plain torch.
#pragma once

#include "parameters.h"

namespace tilesplat {

// The channels after the colour. With them, a row is exactly one cache line.
constexpr int kNearness = 3, kNearnessSquared = 4, kNormal = 5, kSurfaceChannels = 8;

// Depth, when it is blended, is the last channel. After those of a surface it starts a second line.
template <bool Surface, bool Depth>
struct RowLayout {
  static constexpr int kDepthColumn = kHeadFloats + (Surface ? kSurfaceChannels : 3);
  static constexpr int kColumns = kDepthColumn + Depth;
  static constexpr int kStride = Surface && Depth ? 2 * kRowAlignment : kRowAlignment;
};

// All floats, in the order of ../step.py's SurfaceWeights.
struct SurfaceWeights {
  float spread, tolerance, edge, normal, solid;
  float flatten, shrink, widest, harden;
};

template <class F>
struct SurfaceChannels {
  F nearness, squared;  // 1 / z, which is linear across the picture of a plane
  Vec3<F> normal;       // in the camera's axes, pointing away from it
};

// A Gaussian as a disc, whose normal is its shortest axis.
template <class F>
class Facing {
 public:
  TS_INLINE Facing(const Fields<F>& values, F depth, const Camera& camera)
      : camera_(camera), real_(values[kQuat]), imaginary_(values.three(kQuat + 1)) {
    const Vec3<F> size = values.three(kLogScale);
    const F x = select(size.x <= min(size.y, size.z), F(1), F(0));
    const F y = select(size.y <= size.z, F(1) - x, F(0));
    shortest = {x, y, F(1) - x - y};
    quat_factor_ = F(2) / (real_ * real_ + dot(imaginary_, imaginary_));
    const Vec3<F> swung = cross(imaginary_, shortest);
    const Vec3<F> axis = shortest + (swung * real_ + cross(imaginary_, swung)) * quat_factor_;
    const Vec3<F> ray = values.three(kMean) - spread<F>(camera.position);
    normal_ = axis * select(dot(axis, ray) < F(0), F(-1), F(1));
    nearness_ = F(1) / depth;
  }

  TS_INLINE SurfaceChannels<F> channels() const {
    return {nearness_, nearness_ * nearness_, view().times(normal_)};
  }

  TS_INLINE void add_gradient(const SurfaceChannels<F>& v, Gaussian<F>& out) const {
    const F v_depth = -(v.nearness + v.squared * nearness_ * 2.0f) * nearness_ * nearness_;
    out.mean = out.mean + view().row[2] * v_depth;
    const Vec3<F> torque = cross(normal_, view().transposed_times(v.normal)) * quat_factor_;
    const Vec3<F> v_imaginary = torque * real_ + cross(torque, imaginary_);
    out.quat[0] = out.quat[0] - dot(torque, imaginary_);
    out.quat[1] = out.quat[1] + v_imaginary.x;
    out.quat[2] = out.quat[2] + v_imaginary.y;
    out.quat[3] = out.quat[3] + v_imaginary.z;
  }

  Vec3<F> shortest;  // one for that axis, and zero for the others

 private:
  TS_INLINE Mat3<F> view() const {
    return {{spread<F>(camera_.view[0]), spread<F>(camera_.view[1]), spread<F>(camera_.view[2])}};
  }

  const Camera& camera_;
  const F real_;
  const Vec3<F> imaginary_;
  F quat_factor_, nearness_;
  Vec3<F> normal_;  // in the world
};

}  // namespace tilesplat
