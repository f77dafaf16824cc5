// One Gaussian's share of the gradient by the camera's pose. The pose has six degrees of freedom,
// all in the world's axes: a rotation about the camera's centre, then a translation.
// ../camera_stats.py does the same in plain torch.
#pragma once

#include "../../../raster/math/projection.h"

namespace tilesplat {

// The loss's gradient; the upper triangle of the sum of J^T J, where J is how a Gaussian's centre
// moves on the screen, weighted by the size of its gradient there; and the sum of those weights.
constexpr int kMoves = 6, kPoseSums = kMoves + kMoves * (kMoves + 1) / 2 + 1;

template <class F>
struct PoseGradient {
  Vec3<F> offset;         // from the camera
  Vec3<F> torque, force;  // the gradient by turning the Gaussian about the camera, and by shifting
  Vec2<F> centre, weight;
  F depth;
};

// `v_mean` also holds the gradient through the colour, which turning the camera leaves alone.
template <class F>
TS_INLINE PoseGradient<F> pose_gradient_of(const Gaussian<F>& gaussian, const Gaussian<F>& v,
                                           const Vec3<F>& v_mean, const Footprint<F>& footprint,
                                           const Footprint<F>& v_footprint, const Camera& camera) {
  const Vec3<F> offset = gaussian.mean - spread<F>(camera.position);
  const Vec3<F> axis = {gaussian.quat[1], gaussian.quat[2], gaussian.quat[3]};
  const Vec3<F> v_axis = {v.quat[1], v.quat[2], v.quat[3]};
  const Vec3<F> spin = v_axis * gaussian.quat[0] - axis * v.quat[0] + cross(axis, v_axis);
  return {offset,
          cross(offset, v.mean) + spin * F(0.5f),
          v_mean,
          {footprint.x, footprint.y},
          {abs(v_footprint.x), abs(v_footprint.y)},
          footprint.depth};
}

// Calls add(index, term) for each of the kPoseSums.
template <class F, class Add>
TS_INLINE void pose_terms(const PoseGradient<F>& pose_gradient, const Camera& camera, Add add) {
  const F slope_x =
      (clamp(pose_gradient.centre.x, F(0), F(camera.width)) - camera.cx) * (1 / camera.fx);
  const F slope_y =
      (clamp(pose_gradient.centre.y, F(0), F(camera.height)) - camera.cy) * (1 / camera.fy);
  const F nearness = F(1) / pose_gradient.depth;
  const Vec3<F> forward = spread<F>(camera.view[2]);
  const Vec3<F> x = (spread<F>(camera.view[0]) - forward * slope_x) * (nearness * camera.fx);
  const Vec3<F> y = (spread<F>(camera.view[1]) - forward * slope_y) * (nearness * camera.fy);
  const Vec3<F> turn_x = cross(pose_gradient.offset, x), turn_y = cross(pose_gradient.offset, y);
  const F across[kMoves] = {turn_x.x, turn_x.y, turn_x.z, x.x, x.y, x.z};
  const F down[kMoves] = {turn_y.x, turn_y.y, turn_y.z, y.x, y.y, y.z};
  const F gradient[kMoves] = {pose_gradient.torque.x, pose_gradient.torque.y,
                              pose_gradient.torque.z, pose_gradient.force.x,
                              pose_gradient.force.y,  pose_gradient.force.z};
  int index = kMoves;
  TS_UNROLL
  for (int i = 0; i < kMoves; ++i) {
    add(i, -gradient[i]);  // the camera moves against the scene
    const F a = across[i] * pose_gradient.weight.x, d = down[i] * pose_gradient.weight.y;
    TS_UNROLL
    for (int j = i; j < kMoves; ++j) add(index++, a * across[j] + d * down[j]);
  }
  add(index, pose_gradient.weight.x + pose_gradient.weight.y);
}

}  // namespace tilesplat
