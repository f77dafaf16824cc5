// Projects Gaussians held in row-major arrays, forward and backward. A thread is a Gaussian.
// TS_SH_DEGREE is -1 where the caller supplies the colours.
#include "../math/sh.h"
#include "rows.cuh"
#include "viewpoint.cuh"

namespace tilesplat {

constexpr int kProjectThreads = 128;
constexpr int kShDegree = TS_SH_DEGREE;
constexpr int kShFloats = kShDegree < 0 ? 3 : 3 * (kShDegree + 1) * (kShDegree + 1);

struct GaussianArrays {
  float *means, *quats, *scales, *opacities, *sh;
};

struct ProjectJob {
  GaussianArrays gaussians;
  Viewpoint viewpoint;
  Projected projected;  // in the backward pass, the rows are the gradients
  int count, sh_stride;
};

// What callers are told of each Gaussian: zero where it is not visible. Null if not wanted.
struct Footprints {
  float2* means2d;
  float *conics, *opacities, *depths;
  int2* radii;
};

struct ProjectForwardJob {
  ProjectJob inputs;
  Footprints footprints;
};

struct ProjectBackwardJob {
  ProjectJob forward;
  GaussianArrays gradients;  // added to
  float* v_pose;             // [kPoseFloats], added to; null if not wanted
};

TS_INLINE void store3(float* p, const Vec3<float>& v) {
  p[0] = v.x;
  p[1] = v.y;
  p[2] = v.z;
}

TS_INLINE Gaussian<float> load_gaussian(const GaussianArrays& arrays, i64 i) {
  const float* q = arrays.quats + 4 * i;
  return {load3(arrays.means + 3 * i),
          {q[0], q[1], q[2], q[3]},
          load3(arrays.scales + 3 * i),
          arrays.opacities[i]};
}

// One Gaussian's harmonics. Its neighbours' are far apart, so wide loads matter.
struct Coefficients {
  float values[kShFloats];

  TS_INLINE static bool wide(const float* row) { return kShFloats % 4 == 0 && u64(row) % 16 == 0; }

  TS_INLINE explicit Coefficients(const float* row) {
    if (wide(row)) {
      TS_UNROLL
      for (int i = 0; i + 4 <= kShFloats; i += 4) {
        const float4 four = load4(row + i);
        values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
      }
    } else {
      TS_UNROLL
      for (int i = 0; i < kShFloats; ++i) values[i] = row[i];
    }
  }

  TS_INLINE void store(float* row) const {
    if (wide(row)) {
      TS_UNROLL
      for (int i = 0; i + 4 <= kShFloats; i += 4)
        store4(row + i, values[i], values[i + 1], values[i + 2], values[i + 3]);
    } else {
      TS_UNROLL
      for (int i = 0; i < kShFloats; ++i) row[i] = values[i];
    }
  }

  TS_INLINE Vec3<float> operator()(int k) const { return load3(values + 3 * k); }
  TS_INLINE void add(int k, const Vec3<float>& v) { store3(values + 3 * k, (*this)(k) + v); }
};

TS_INLINE void store_footprint(const Footprints& out, i64 i, const Footprint<float>& f,
                               Vec2<float> reach) {
  const float xx = f.inverse_x * f.inverse_x, xy = -xx * f.shear;
  const auto radius = [](float half) { return int(min(ceil(half), float(1 << 30))); };
  out.means2d[i] = make_float2(f.x, f.y);
  store3(out.conics + 3 * i, {xx, xy, f.inverse_y * f.inverse_y - xy * f.shear});
  out.opacities[i] = f.opacity;
  out.depths[i] = f.depth;
  out.radii[i] = make_int2(radius(reach.x), radius(reach.y));
}

extern "C" __global__ void __launch_bounds__(kProjectThreads) project(const ProjectForwardJob job) {
  const ProjectJob& in = job.inputs;
  const int i = thread_in_grid();
  if (i >= in.projected.padded) return;
  if (i >= in.count) return in.projected.store_box(i, false, {}, {});
  const Camera camera = camera_at(in.viewpoint);
  const Gaussian<float> gaussian = load_gaussian(in.gaussians, i);
  const Projection<float> projection(gaussian, camera);
  const Vec2<float> reach = projection.reach();
  const bool visible = projection.visible(reach);
  in.projected.store_box(i, visible, projection.footprint, reach);
  if (job.footprints.means2d) {
    store_footprint(job.footprints, i, visible ? projection.footprint : Footprint<float>{},
                    visible ? reach : Vec2<float>{});
  }
  if (!visible) return;
  Vec3<float> color = {0, 0, 0};
  if constexpr (kShDegree >= 0) {
    const Coefficients sh(in.gaussians.sh + i64(i) * in.sh_stride);
    color = Harmonics<float>(kShDegree, gaussian.mean, camera.position).color(sh);
  }
  store_row(in.projected.row(i), projection.footprint, color);
}

// Adds to the coefficients' gradients, and returns the mean's.
TS_INLINE Vec3<float> sh_backward(const float* row, float* v_row, const Vec3<float>& mean,
                                  const Camera& camera, const Vec3<float>& v_color) {
  const Coefficients sh(row);
  const Harmonics<float> harmonics(kShDegree, mean, camera.position);
  const Vec3<float> v = harmonics.unclamped(harmonics.color(sh), v_color);
  const Vec3<float> v_mean = harmonics.mean_gradient(sh, v);
  Coefficients v_sh(v_row);
  v_sh.add(0, v * kShDc);
  harmonics.for_each_higher(
      [&](int k, float value, const Vec3<float>&) { v_sh.add(k, v * value); });
  v_sh.store(v_row);
  return v_mean;
}

extern "C" __global__ void __launch_bounds__(kProjectThreads)
    project_backward(const ProjectBackwardJob job) {
  const ProjectJob& forward = job.forward;
  const int i = thread_in_grid();
  float pose[kPoseFloats] = {};
  const bool visible = i < forward.count && forward.projected.visible(i);
  if (visible) {
    const Camera camera = camera_at(forward.viewpoint);
    const float* v_row = forward.projected.row(i);
    const Gaussian<float> gaussian = load_gaussian(forward.gaussians, i);
    const GaussianArrays& out = job.gradients;
    Vec3<float> by_direction = {0, 0, 0};
    if constexpr (kShDegree >= 0) {
      const i64 first = i64(i) * forward.sh_stride;
      by_direction = sh_backward(forward.gaussians.sh + first, out.sh + first, gaussian.mean,
                                 camera, load3(v_row + kHeadFloats));
    }
    const ProjectionGradient<float> g =
        Projection<float>(gaussian, camera).backward(load_head<Footprint<float>>(v_row));
    g.write_pose(by_direction, pose);

    const Gaussian<float> before = load_gaussian(out, i);
    store3(out.means + 3 * i64(i), before.mean + g.gaussian.mean + by_direction);
    store3(out.scales + 3 * i64(i), before.scale + g.gaussian.scale);
    TS_UNROLL
    for (int k = 0; k < 4; ++k) out.quats[4 * i64(i) + k] = before.quat[k] + g.gaussian.quat[k];
    out.opacities[i] = before.opacity + g.gaussian.opacity;
  }
  if (job.v_pose && any_lane(visible)) {
    const float total = sum_each<kPoseFloats>(pose);
    const int index = summed_by_lane<kPoseFloats>();
    if (index >= 0) atomicAdd(job.v_pose + index, total);
  }
}

}  // namespace tilesplat
