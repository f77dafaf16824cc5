// The gradient of the surface loss, which ../losses/surface.py defines. It takes three passes over
// the picture, since each needs what the one before found at a pixel's neighbours.
#pragma once

#include "facing.h"

namespace tilesplat {

// A pixel's weight rises from zero at the first alpha to one at the second.
constexpr float kFaintAlpha = 0.25f, kSolidAlpha = 0.75f;

struct SurfaceJob {
  // Planes of the scratch. The last three are gradients: by the nearness, and by its slopes.
  enum Plane { kWeight, kMeanNearness, kByCentre, kByAcross, kByDown, kPlanes };
  static constexpr int kPasses = 3;

  const float* image;          // [kSurfaceChannels, H, W]
  const float* transmittance;  // [H, W]
  const unsigned char* mask;   // [H, W], or null
  float* v_image;              // the colour's part is left alone
  float* v_transmittance;
  float* scratch;  // [kPlanes, H + 2, W + 2], with a border of zeros that is never written
  int width, height;
  float fx, fy, cx, cy;
  SurfaceWeights weights;

  TS_INLINE long long place(int channel, int x, int y) const {
    return ((long long)channel * height + y) * width + x;
  }
  TS_INLINE float* kept(Plane plane, int x, int y) const {
    return scratch + ((long long)plane * (height + 2) + y + 1) * (width + 2) + x + 1;
  }

  // Before the first pass.
  TS_INLINE void read_mask(int x, int y) const {
    *kept(kWeight, x, y) = mask ? mask[place(0, x, y)] * (1 / 255.0f) : 1;
  }
};

// A pixel, or a vector of them along a row. `column` holds their x.
template <class F>
class SurfacePixel {
 public:
  TS_INLINE SurfacePixel(const SurfaceJob& job, int x, int y, F column)
      : job_(job), x_(x), y_(y), column_(column) {
    alpha_ = F(1) - load<F>(job.transmittance + job.place(0, x, y));
    per_alpha_ = F(1) / max(alpha_, F(kFaintAlpha));
    per_pixel_ = 1 / (float(job.width) * float(job.height));
  }

  TS_INLINE void run(int pass) const {
    if (pass == 0) average();
    if (pass == 1) compare_normals();
    if (pass == 2) gather();
  }

 private:
  using Job = SurfaceJob;

  TS_INLINE void average() const {
    const F mask = kept(Job::kWeight);
    const F cover = (alpha_ - kFaintAlpha) * (1 / (kSolidAlpha - kFaintAlpha));
    const F nearness = select(alpha_ > F(kFaintAlpha), mean(kNearness), F(1));
    const F variance = max(mean(kNearnessSquared) / (nearness * nearness) - 1.0f, F(0));
    const float edge = job_.weights.edge * job_.weights.edge;
    keep(Job::kWeight, mask * clamp(cover, F(0), F(1)) * edge / (variance + edge));
    keep(Job::kMeanNearness, nearness);
    put(v_transmittance(), mask * (alpha_ * 2.0f - 1.0f) * (job_.weights.solid * per_pixel_));
  }

  TS_INLINE void compare_normals() const {
    const F nearness = kept(Job::kMeanNearness), depth = F(1) / nearness;
    const F across = (kept(Job::kMeanNearness, 1, 0) - kept(Job::kMeanNearness, -1, 0)) * depth;
    const F down = (kept(Job::kMeanNearness, 0, 1) - kept(Job::kMeanNearness, 0, -1)) * depth;
    const Vec3<F> ray = {(column_ + (0.5f - job_.cx)) * (1 / job_.fx),
                         F((float(y_) + 0.5f - job_.cy) / job_.fy), F(1)};
    // The plane through the neighbours, scaled so that its product with the ray is one.
    const F tilt_x = across * (job_.fx / 2), tilt_y = down * (job_.fy / 2);
    const Vec3<F> plane = {tilt_x, tilt_y, F(1) - tilt_x * ray.x - tilt_y * ray.y};
    const F per_length = F(1) / sqrt(dot(plane, plane));
    const Vec3<F> found = plane * per_length;
    const Vec3<F> drawn = {mean(kNormal), mean(kNormal + 1), mean(kNormal + 2)};
    const F cover = kept(Job::kWeight) * kept(Job::kWeight, -1, 0) * kept(Job::kWeight, 1, 0) *
                    kept(Job::kWeight, 0, -1) * kept(Job::kWeight, 0, 1);
    const F facing = per_length / sqrt(dot(ray, ray));
    const F v_agreement = cover * facing * -(job_.weights.normal * per_pixel_);
    const F agreement = dot(drawn, found);

    const Vec3<F> v_normal = found * (v_agreement * per_alpha_);
    put(v_channel(kNormal), v_normal.x);
    put(v_channel(kNormal + 1), v_normal.y);
    put(v_channel(kNormal + 2), v_normal.z);
    put(v_transmittance(), load<F>(v_transmittance()) + dot(v_normal, drawn));
    const Vec3<F> v_plane = (drawn - found * agreement) * (v_agreement * per_length * depth);
    keep(Job::kByCentre, v_plane.z);
    keep(Job::kByAcross, (v_plane.x - v_plane.z * ray.x) * (job_.fx / 2));
    keep(Job::kByDown, (v_plane.y - v_plane.z * ray.y) * (job_.fy / 2));
  }

  // Adds the spread's part to the neighbours', and undoes the division by alpha.
  TS_INLINE void gather() const {
    const SurfaceWeights& weights = job_.weights;
    const F nearness = kept(Job::kMeanNearness), depth = F(1) / nearness;
    const F ratio = mean(kNearnessSquared) * depth * depth;
    const F variance = max(ratio - 1.0f, F(0));
    const F v_ratio = kept(Job::kWeight) * (weights.spread * per_pixel_) /
                      (variance + weights.tolerance * weights.tolerance);
    const F by_normals = kept(Job::kByCentre) + kept(Job::kByAcross, -1, 0) -
                         kept(Job::kByAcross, 1, 0) + kept(Job::kByDown, 0, -1) -
                         kept(Job::kByDown, 0, 1);
    put(v_channel(kNearness), (by_normals - v_ratio * ratio * depth * 2.0f) * per_alpha_);
    put(v_channel(kNearnessSquared), v_ratio * depth * depth * per_alpha_);
    const F by_alpha = (by_normals * nearness - v_ratio * ratio) * per_alpha_;
    put(v_transmittance(), load<F>(v_transmittance()) + by_alpha);
  }

  TS_INLINE F mean(int channel) const {
    return load<F>(job_.image + job_.place(channel, x_, y_)) * per_alpha_;
  }
  TS_INLINE F kept(Job::Plane plane, int dx = 0, int dy = 0) const {
    return load<F>(job_.kept(plane, x_ + dx, y_ + dy));
  }
  TS_INLINE void keep(Job::Plane plane, F value) const { put(job_.kept(plane, x_, y_), value); }
  TS_INLINE float* v_channel(int channel) const {
    return job_.v_image + job_.place(channel, x_, y_);
  }
  TS_INLINE float* v_transmittance() const { return job_.v_transmittance + job_.place(0, x_, y_); }

  const SurfaceJob& job_;
  const int x_, y_;
  const F column_;
  F alpha_, per_alpha_;
  float per_pixel_;
};

}  // namespace tilesplat
