// From a Gaussian in the world to its footprint on the screen, and the derivative of that.
#pragma once

#include "ellipse.h"

namespace tilesplat {

// All floats, so that Python can hand it over as an array. Keep in step with rows.py.
struct Camera {
  float view[3][4];  // world to camera
  float position[3];
  float fx, fy, cx, cy, width, height;
  float near_plane, far_plane, eps2d, antialiased;
};
constexpr int kPoseFloats = 15;  // `view` and `position`: the part that has a gradient

constexpr float kJacobianMargin = 0.15f;  // of the picture's size, on each side

template <class F>
struct Gaussian {
  Vec3<F> mean;
  F quat[4];  // wxyz, any length
  Vec3<F> scale;
  F opacity;
};

template <class F>
struct ProjectionGradient {
  Gaussian<F> gaussian;
  Mat3<F> rotation;  // of the camera
  Vec3<F> translation;

  // The camera's gradient in the order of its floats. `by_direction` is the mean's gradient
  // through its colour.
  TS_INLINE void write_pose(const Vec3<F>& by_direction, F* out) const {
    const F last[3] = {translation.x, translation.y, translation.z};
    TS_UNROLL
    for (int i = 0; i < 3; ++i) {
      out[4 * i] = rotation.row[i].x;
      out[4 * i + 1] = rotation.row[i].y;
      out[4 * i + 2] = rotation.row[i].z;
      out[4 * i + 3] = last[i];
    }
    out[12] = -by_direction.x;
    out[13] = -by_direction.y;
    out[14] = -by_direction.z;
  }
};

// Rounded once, so that every back end puts Gaussians of nearly equal depth in the same order.
template <class F>
TS_INLINE F depth_of(const Vec3<F>& mean, const Camera& camera) {
  return precise_affine(camera.view[2], mean.x, mean.y, mean.z);
}

template <class F>
TS_INLINE auto within_planes(F depth, const Camera& camera) {
  return (depth >= F(camera.near_plane)) & (depth <= F(camera.far_plane));
}

// The 2D covariance is M M^T + eps2d I, where M's rows are `across_` and `down_`.
template <class F>
class Projection {
 public:
  TS_INLINE Projection(const Gaussian<F>& gaussian, const Camera& camera)
      : gaussian_(gaussian), camera_(camera) {
    place_centre();
    orient_axes();
    across_ = axes_.times(pixel_x_) * gaussian.scale;
    down_ = axes_.times(pixel_y_) * gaussian.scale;

    const F variance_y = dot(down_, down_) + camera.eps2d;
    footprint.inverse_y = F(1) / sqrt(variance_y);
    footprint.shear = dot(across_, down_) / variance_y;
    // The variance of x at a fixed y, as a sum of squares: no cancellation.
    residual_ = across_ - down_ * footprint.shear;
    const F blur_x = (footprint.shear * footprint.shear + 1.0f) * camera.eps2d;
    footprint.inverse_x = F(1) / sqrt(dot(residual_, residual_) + blur_x);

    compensation_ = F(1);
    if (camera.antialiased != 0) {
      const Vec3<F> normal = cross(residual_, down_);
      compensation_ = sqrt(dot(normal, normal)) * footprint.inverse_x * footprint.inverse_y;
    }
    footprint.opacity = gaussian.opacity * compensation_;
    footprint.log2_opacity = log2(footprint.opacity);
  }

  // Half the width and height of the ellipse's bounding box.
  TS_INLINE Vec2<F> reach() const {
    const F rim = rim_squared(footprint.log2_opacity);
    return {sqrt(rim * (dot(across_, across_) + camera_.eps2d)), sqrt(rim) / footprint.inverse_y};
  }

  // False too for anything that is not a number.
  TS_INLINE auto visible(const Vec2<F>& reach) const {
    const Footprint<F>& f = footprint;
    const F x = ceil(reach.x), y = ceil(reach.y);
    const F everything = f.x + f.y + f.inverse_x + f.shear + f.inverse_y + f.opacity + x + y;
    return within_planes(f.depth, camera_) & is_finite(everything) & (f.opacity >= F(1 / 255.0f)) &
           (f.x + x > F(0)) & (f.x - x < F(camera_.width)) & (f.y + y > F(0)) &
           (f.y - y < F(camera_.height));
  }

  TS_INLINE ProjectionGradient<F> backward(const Footprint<F>& v) const {
    const Footprint<F>& f = footprint;
    Vec3<F> v_across = {F(0), F(0), F(0)}, v_down = v_across;
    F v_inverse_x = v.inverse_x, v_inverse_y = v.inverse_y;
    if (camera_.antialiased != 0) {
      const F v_log_compensation = v.opacity * f.opacity;
      const Vec3<F> normal = cross(residual_, down_);
      const Vec3<F> v_normal = normal * (v_log_compensation / dot(normal, normal));
      v_across = cross(down_, v_normal);
      v_down = cross(v_normal, across_);
      v_inverse_x = v_inverse_x + v_log_compensation / f.inverse_x;
      v_inverse_y = v_inverse_y + v_log_compensation / f.inverse_y;
    }
    const F precision_y = f.inverse_y * f.inverse_y;
    const F by_residual = -v_inverse_x * f.inverse_x * f.inverse_x * f.inverse_x;
    const F by_shear = v.shear * precision_y;
    v_across = v_across + residual_ * by_residual + down_ * by_shear;
    v_down = v_down + residual_ * (by_shear - f.shear * by_residual) -
             down_ * (f.shear * by_shear + v_inverse_y * precision_y * f.inverse_y);

    ProjectionGradient<F> out;
    out.gaussian.opacity = v.opacity * compensation_;
    out.gaussian.scale = v_across * axes_.times(pixel_x_) + v_down * axes_.times(pixel_y_);
    const Vec3<F> v_pixel_x = axes_.transposed_times(v_across * gaussian_.scale);
    const Vec3<F> v_pixel_y = axes_.transposed_times(v_down * gaussian_.scale);
    quaternion_gradient(cross(v_pixel_x, pixel_x_) + cross(v_pixel_y, pixel_y_), out.gaussian.quat);
    centre_gradient(v, v_pixel_x, v_pixel_y, out);
    return out;
  }

  Footprint<F> footprint;

 private:
  TS_INLINE Mat3<F> view() const {
    return {{spread<F>(camera_.view[0]), spread<F>(camera_.view[1]), spread<F>(camera_.view[2])}};
  }

  TS_INLINE void place_centre() {
    const Camera& c = camera_;
    const Mat3<F> w = view();
    footprint.depth = depth_of(gaussian_.mean, c);
    inverse_depth_ = F(1) / footprint.depth;
    slope_ = {(dot(w.row[0], gaussian_.mean) + c.view[0][3]) * inverse_depth_,
              (dot(w.row[1], gaussian_.mean) + c.view[1][3]) * inverse_depth_};
    footprint.x = slope_.x * c.fx + c.cx;
    footprint.y = slope_.y * c.fy + c.cy;
    const float margin_x = kJacobianMargin * c.width, margin_y = kJacobianMargin * c.height;
    clamped_ = {
        clamp(slope_.x, F(-(c.cx + margin_x) / c.fx), F((c.width - c.cx + margin_x) / c.fx)),
        clamp(slope_.y, F(-(c.cy + margin_y) / c.fy), F((c.height - c.cy + margin_y) / c.fy))};
    pixel_x_ = (w.row[0] - w.row[2] * clamped_.x) * (inverse_depth_ * c.fx);
    pixel_y_ = (w.row[1] - w.row[2] * clamped_.y) * (inverse_depth_ * c.fy);
  }

  TS_INLINE void orient_axes() {
    const F w = gaussian_.quat[0], x = gaussian_.quat[1], y = gaussian_.quat[2],
            z = gaussian_.quat[3];
    const F s = quat_factor_ = F(2) / (w * w + x * x + y * y + z * z);
    axes_.row[0] = {F(1) - s * (y * y + z * z), s * (x * y + w * z), s * (x * z - w * y)};
    axes_.row[1] = {s * (x * y - w * z), F(1) - s * (x * x + z * z), s * (y * z + w * x)};
    axes_.row[2] = {s * (x * z + w * y), s * (y * z - w * x), F(1) - s * (x * x + y * y)};
  }

  // `torque` is the loss's derivative by a small turn of the Gaussian about each world axis.
  TS_INLINE void quaternion_gradient(const Vec3<F>& torque, F* out) const {
    const Vec3<F> t = torque * quat_factor_;
    const Vec3<F> imaginary = {gaussian_.quat[1], gaussian_.quat[2], gaussian_.quat[3]};
    const Vec3<F> v = t * gaussian_.quat[0] + cross(t, imaginary);
    out[0] = -dot(t, imaginary);
    out[1] = v.x;
    out[2] = v.y;
    out[3] = v.z;
  }

  TS_INLINE void centre_gradient(const Footprint<F>& v, const Vec3<F>& v_pixel_x,
                                 const Vec3<F>& v_pixel_y, ProjectionGradient<F>& out) const {
    const Mat3<F> w = view();
    const Vec3<F> v_row_x = v_pixel_x * (inverse_depth_ * camera_.fx);
    const Vec3<F> v_row_y = v_pixel_y * (inverse_depth_ * camera_.fy);
    const F v_slope_x =
        v.x * camera_.fx - select(slope_.x == clamped_.x, dot(v_row_x, w.row[2]), F(0));
    const F v_slope_y =
        v.y * camera_.fy - select(slope_.y == clamped_.y, dot(v_row_y, w.row[2]), F(0));
    const F shrinkage = v_slope_x * slope_.x + v_slope_y * slope_.y + dot(v_pixel_x, pixel_x_) +
                        dot(v_pixel_y, pixel_y_);
    const Vec3<F> v_local = {v_slope_x * inverse_depth_, v_slope_y * inverse_depth_,
                             v.depth - shrinkage * inverse_depth_};
    const Vec3<F>& mean = gaussian_.mean;
    out.gaussian.mean = w.transposed_times(v_local);
    out.translation = v_local;
    out.rotation.row[0] = mean * v_local.x + v_row_x;
    out.rotation.row[1] = mean * v_local.y + v_row_y;
    out.rotation.row[2] = mean * v_local.z - v_row_x * clamped_.x - v_row_y * clamped_.y;
  }

  const Gaussian<F> gaussian_;
  const Camera& camera_;
  F inverse_depth_, quat_factor_, compensation_;
  Vec2<F> slope_, clamped_;    // x/z and y/z
  Vec3<F> pixel_x_, pixel_y_;  // pixels moved per unit moved in the world
  Mat3<F> axes_;               // the Gaussian's own axes in the world, as rows
  Vec3<F> across_, down_, residual_;
};

}  // namespace tilesplat
