// Projects Gaussians held in row-major arrays, forward and backward. A thread is a Gaussian.
// TS_SH_DEGREE is -1 where the caller supplies the colours.
#include "../math/sh.h"
#include "rows.cuh"
#include "staging.cuh"
#include "viewpoint.cuh"

namespace tilesplat {

constexpr int kProjectThreads = 128, kProjectWarps = kProjectThreads / kWarp;
// Blocks that a multiprocessor must have the registers for. More loads are then in flight.
constexpr int kProjectBlocks = 8, kBackwardBlocks = 5;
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

// One Gaussian's harmonics, as `Harmonics` reads them.
struct Coefficients {
  float* row;

  TS_INLINE Vec3<float> operator()(int k) const { return load3(row + 3 * k); }
  TS_INLINE void add(int k, const Vec3<float>& v) const { store3(row + 3 * k, (*this)(k) + v); }
};

using StagedSh = StagedRows<kShFloats>;
using StagedProjected = StagedRows<kRowAlignment>;

extern "C" __global__ void __launch_bounds__(kProjectThreads, kProjectBlocks)
    project(const ProjectForwardJob job) {
  __shared__ union {
    StagedSh::Memory sh;
    StagedProjected::Memory projected;
  } memory[kProjectWarps];
  const ProjectJob& in = job.inputs;
  const int i = thread_in_grid(), first = i - lane_id();
  const Camera camera = camera_at(in.viewpoint);
  const Gaussian<float> gaussian = load_gaussian(in.gaussians, min(i, in.count - 1));
  const Projection<float> projection(gaussian, camera);
  const Vec2<float> reach = projection.reach();
  const bool visible = i < in.count && projection.visible(reach);
  if (i < in.projected.padded) in.projected.store_box(i, visible, projection.footprint, reach);
  if (job.footprints.means2d && i < in.count) {
    store_footprint(job.footprints, i, visible ? projection.footprint : Footprint<float>{},
                    visible ? reach : Vec2<float>{});
  }
  if (!any_lane(visible)) return;
  Vec3<float> color = {0, 0, 0};
  if constexpr (kShDegree >= 0) {
    const StagedSh sh(memory[warp_id()].sh, visible);
    sh.load(in.gaussians.sh + i64(first) * in.sh_stride, in.sh_stride);
    const Harmonics<float> harmonics(kShDegree, gaussian.mean, camera.position);
    if (visible) color = harmonics.color(Coefficients{sh.own()});
    __syncwarp();
  }
  const StagedProjected rows(memory[warp_id()].projected, visible);
  store_row(rows.own(), projection.footprint, color);
  rows.store(in.projected.row(first), in.projected.stride);
}

// Adds to the coefficients' gradients, and returns the mean's. Every lane must take part.
TS_INLINE Vec3<float> sh_backward(const ProjectBackwardJob& job, StagedSh::Memory& memory,
                                  bool visible, const Harmonics<float>& harmonics,
                                  Vec3<float> v_color) {
  const int stride = job.forward.sh_stride;
  const i64 first = i64(thread_in_grid() - lane_id()) * stride;
  const StagedSh staged(memory, visible);
  const Coefficients own = {staged.own()};
  Vec3<float> v_mean = {0, 0, 0};
  staged.load(job.forward.gaussians.sh + first, stride);
  if (visible) {
    v_color = harmonics.unclamped(harmonics.color(own), v_color);
    v_mean = harmonics.mean_gradient(own, v_color);
  }
  staged.load(job.gradients.sh + first, stride);
  if (visible) {
    own.add(0, v_color * kShDc);
    harmonics.for_each_higher(
        [&](int k, float value, const Vec3<float>&) { own.add(k, v_color * value); });
  }
  staged.store(job.gradients.sh + first, stride);
  return v_mean;
}

extern "C" __global__ void __launch_bounds__(kProjectThreads, kBackwardBlocks)
    project_backward(const ProjectBackwardJob job) {
  __shared__ StagedSh::Memory memory[kProjectWarps];
  const ProjectJob& forward = job.forward;
  const int i = thread_in_grid();
  const bool visible = i < forward.count && forward.projected.visible(i);
  if (!any_lane(visible)) return;
  const Camera camera = camera_at(forward.viewpoint);
  const float* v_row = forward.projected.row(i);
  const Gaussian<float> gaussian =
      visible ? load_gaussian(forward.gaussians, i) : Gaussian<float>{};
  Vec3<float> by_direction = {0, 0, 0};
  if constexpr (kShDegree >= 0) {
    const Harmonics<float> harmonics(kShDegree, gaussian.mean, camera.position);
    const Vec3<float> v_color = visible ? load3(v_row + kHeadFloats) : Vec3<float>{};
    by_direction = sh_backward(job, memory[warp_id()], visible, harmonics, v_color);
  }
  float pose[kPoseFloats] = {};
  if (visible) {
    const GaussianArrays& out = job.gradients;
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
  if (job.v_pose) {
    const float total = sum_each<kPoseFloats>(pose);
    const int index = summed_by_lane<kPoseFloats>();
    if (index >= 0) atomicAdd(job.v_pose + index, total);
  }
}

}  // namespace tilesplat
