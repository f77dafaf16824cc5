// Projects Gaussians held in row-major arrays, forward and backward. A thread is a Gaussian.
//
// A warp moves its Gaussians' harmonics through shared memory: read row by row, each load would
// touch 32 cache lines. TS_SH_DEGREE is -1 where the caller supplies the colours.
#include "../math/sh.h"
#include "rows.cuh"

namespace tilesplat {

constexpr int kProjectThreads = 128;
constexpr int kShDegree = TS_SH_DEGREE;
constexpr int kShFloats = 3 * (kShDegree + 1) * (kShDegree + 1);
constexpr int kShPitch = kShFloats | 1;  // odd, so that each lane has a bank of its own

struct GaussianArrays {
  float *means, *quats, *scales, *opacities, *sh;
};

struct ProjectJob {
  GaussianArrays gaussians;
  const Camera* camera;
  Projected projected;  // in the backward pass, the rows are the gradients
  int count, sh_stride;
};

struct ProjectBackwardJob {
  ProjectJob forward;
  GaussianArrays gradients;  // added to
  float* v_pose;             // [kPoseFloats], added to; null if not wanted
};

TS_INLINE Vec3<float> load3(const float* p) { return {p[0], p[1], p[2]}; }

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

// Calls visit(place in shared memory, place in the array) for each coefficient of the warp's
// visible Gaussians, with neighbouring lanes on neighbouring floats.
template <class Visit>
TS_INLINE void for_each_coefficient(bool visible, int sh_stride, Visit visit) {
  if constexpr (kShDegree >= 0) {
    const u32 wanted = __ballot_sync(kAllLanes, visible);
    const i64 first = thread_in_grid() - lane_id();
    __syncwarp();
#pragma unroll 8
    for (int i = lane_id(); i < kWarp * kShFloats; i += kWarp) {
      const int owner = i / max(kShFloats, 1), column = i - owner * kShFloats;
      if (wanted >> owner & 1)
        visit(owner * kShPitch + column, (first + owner) * sh_stride + column);
    }
    __syncwarp();
  }
}

extern "C" __global__ void __launch_bounds__(kProjectThreads) project(const ProjectJob job) {
  __shared__ float staged[kProjectThreads / kWarp][kWarp * kShPitch];
  const int i = thread_in_grid();
  const Camera camera = *job.camera;
  const Gaussian<float> gaussian = load_gaussian(job.gaussians, min(i, job.count - 1));
  const Projection<float> projection(gaussian, camera);
  const Vec2<float> reach = projection.reach();
  const bool visible = i < job.count && projection.visible(reach);

  float* sh = staged[warp_id()];
  if (any_lane(visible)) {
    for_each_coefficient(visible, job.sh_stride,
                         [&](int near, i64 far) { sh[near] = job.gaussians.sh[far]; });
  }
  if (i >= job.projected.padded) return;
  Vec3<float> color = {0, 0, 0};
  if (kShDegree >= 0 && visible) {
    const Harmonics<float> harmonics(kShDegree, gaussian.mean, camera.position);
    color = harmonics.color([&](int k) { return load3(sh + lane_id() * kShPitch + 3 * k); });
  }
  store_row(job.projected.row(i), visible ? projection.footprint : Footprint<float>{}, color);
  store_reach(job.projected, i, visible ? reach : Vec2<float>{});
}

// Replaces the coefficients in `sh` with their gradients. Returns the mean's.
TS_INLINE Vec3<float> sh_backward(float* sh, const Vec3<float>& mean, const Camera& camera,
                                  const Vec3<float>& v_color) {
  const auto read = [&](int k) { return load3(sh + 3 * k); };
  const Harmonics<float> harmonics(kShDegree, mean, camera.position);
  const Vec3<float> v = harmonics.unclamped(harmonics.color(read), v_color);
  const Vec3<float> v_mean = harmonics.mean_gradient(read, v);
  store3(sh, v * kShDc);
  harmonics.for_each_higher(
      [&](int k, float value, const Vec3<float>&) { store3(sh + 3 * k, v * value); });
  return v_mean;
}

extern "C" __global__ void __launch_bounds__(kProjectThreads)
    project_backward(const ProjectBackwardJob job) {
  __shared__ float staged[kProjectThreads / kWarp][kWarp * kShPitch];
  const ProjectJob& forward = job.forward;
  const int i = thread_in_grid();
  const bool visible = i < forward.count && forward.projected.visible(i);
  if (!any_lane(visible)) return;
  float* sh = staged[warp_id()];
  for_each_coefficient(visible, forward.sh_stride,
                       [&](int near, i64 far) { sh[near] = forward.gaussians.sh[far]; });

  float pose[kPoseFloats] = {};
  if (visible) {
    const Camera camera = *forward.camera;
    const float* v_row = forward.projected.row(i);
    const Gaussian<float> gaussian = load_gaussian(forward.gaussians, i);
    Vec3<float> by_direction = {0, 0, 0};
    if constexpr (kShDegree >= 0) {
      by_direction =
          sh_backward(sh + lane_id() * kShPitch, gaussian.mean, camera, load3(v_row + kHeadFloats));
    }
    const ProjectionGradient<float> g =
        Projection<float>(gaussian, camera).backward(load_head<Footprint<float>>(v_row));
    g.write_pose(by_direction, pose);

    const GaussianArrays& out = job.gradients;
    const Gaussian<float> before = load_gaussian(out, i);
    store3(out.means + 3 * i64(i), before.mean + g.gaussian.mean + by_direction);
    store3(out.scales + 3 * i64(i), before.scale + g.gaussian.scale);
    TS_UNROLL
    for (int k = 0; k < 4; ++k) out.quats[4 * i64(i) + k] = before.quat[k] + g.gaussian.quat[k];
    out.opacities[i] = before.opacity + g.gaussian.opacity;
  }
  // No two threads share an address. The atomic add is used because it does not wait for a load.
  for_each_coefficient(visible, forward.sh_stride,
                       [&](int near, i64 far) { atomicAdd(job.gradients.sh + far, sh[near]); });
  if (job.v_pose) {
    const float total = sum_each<kPoseFloats>(pose);
    const int index = summed_by_lane<kPoseFloats>();
    if (index >= 0) atomicAdd(job.v_pose + index, total);
  }
}

}  // namespace tilesplat
