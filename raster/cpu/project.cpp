// Projects Gaussians held in row-major arrays, forward and backward. A lane is a Gaussian.
#include "../math/sh.h"
#include "rows.h"

namespace tilesplat {
using namespace TS_ISA;
namespace {

// Up to kLanes neighbouring Gaussians. Lanes past the last one repeat it.
struct Group {
  int first, size;

  Group(int first, int count)
      : first(first), size(count - first < kLanes ? count - first : kLanes) {}

  void read(const float* array, int stride, int count, Vec* columns) const {
    const auto row_of = [&](int lane) {
      return array + ptrdiff_t(first + (lane < size ? lane : size - 1)) * stride;
    };
    load_columns(row_of, count, columns);
  }

  Vec3<Vec> read3(const float* array) const {
    Vec c[3];
    read(array, 3, 3, c);
    return {c[0], c[1], c[2]};
  }

  // Overwrites `columns`.
  void add(float* array, int stride, int count, Mask lanes, Vec* columns) const {
    Vec before[3 * kMaxShCoefficients];
    read(array, stride, count, before);
    for (int i = 0; i < count; ++i) columns[i] = before[i] + zero_unless(lanes, columns[i]);
    store_columns(array + ptrdiff_t(first) * stride, stride, size, count, columns);
  }

  void add3(float* array, Mask lanes, const Vec3<Vec>& v) const {
    Vec columns[3] = {v.x, v.y, v.z};
    add(array, 3, 3, lanes, columns);
  }
};

Gaussian<Vec> read_gaussians(const ProjectJob& job, const Group& group) {
  Gaussian<Vec> g;
  g.mean = group.read3(job.gaussians.means);
  group.read(job.gaussians.quats, 4, 4, g.quat);
  g.scale = group.read3(job.gaussians.scales);
  g.opacity = load_first(job.gaussians.opacities + group.first, group.size);
  return g;
}

struct ShColumns {
  Vec columns[3 * kMaxShCoefficients];
  int count;

  ShColumns(const ProjectJob& job, const Group& group)
      : count(3 * (job.sh_degree + 1) * (job.sh_degree + 1)) {
    group.read(job.gaussians.sh, job.sh_stride, count, columns);
  }

  auto reader() const {
    return
        [this](int k) { return Vec3<Vec>{columns[3 * k], columns[3 * k + 1], columns[3 * k + 2]}; };
  }

  void set(int k, const Vec3<Vec>& v) {
    columns[3 * k] = v.x;
    columns[3 * k + 1] = v.y;
    columns[3 * k + 2] = v.z;
  }
};

void clear_rows(const Projected& out, int first) {
  float* rows = out.rows + ptrdiff_t(first) * out.stride;
  for (int i = 0; i < kLanes * out.stride; i += kLanes) store(rows + i, 0.0f);
  mark_hidden(out, first);
}

// Returns the mean's gradient through the viewing direction.
Vec3<Vec> sh_backward(const ProjectBackwardJob& job, const Group& group, Mask visible,
                      const Vec3<Vec>& mean, const Vec3<Vec>& v_color) {
  const ProjectJob& forward = job.forward;
  ShColumns sh(forward, group);
  const Harmonics<Vec> harmonics(forward.sh_degree, mean, forward.camera.position);
  const Vec3<Vec> v = harmonics.unclamped(harmonics.color(sh.reader()), v_color);
  const Vec3<Vec> v_mean = harmonics.mean_gradient(sh.reader(), v);
  sh.set(0, v * kShDc);
  harmonics.for_each_higher([&](int k, Vec value, const Vec3<Vec>&) { sh.set(k, v * value); });
  group.add(job.gradients.sh, forward.sh_stride, sh.count, visible, sh.columns);
  return v_mean;
}

}  // namespace

template <Isa>
TS_FLATTEN void project(const ProjectJob& job, int begin, int end) {
  for (int first = begin; first < end; first += kLanes) {
    if (first >= job.count) {
      clear_rows(job.projected, first);
      continue;
    }
    const Group group(first, job.count);
    const Gaussian<Vec> gaussians = read_gaussians(job, group);
    const Projection<Vec> projection(gaussians, job.camera);
    const Vec2<Vec> reach = projection.reach();
    const Mask visible = projection.visible(reach) & first_lanes_of(group.size);
    if (!any(visible)) {
      clear_rows(job.projected, first);
      continue;
    }
    Vec3<Vec> color = {0.0f, 0.0f, 0.0f};
    if (job.gaussians.sh) {
      const ShColumns sh(job, group);
      color = Harmonics<Vec>(job.sh_degree, gaussians.mean, job.camera.position).color(sh.reader());
    }
    store_projected(job.projected, first, visible, projection.footprint, reach, color);
  }
}

template <Isa>
TS_FLATTEN void project_backward(const ProjectBackwardJob& job, int begin, int end, float* v_pose) {
  const ProjectJob& forward = job.forward;
  Vec pose[kPoseFloats] = {};
  for (int first = begin; first < end && first < forward.count; first += kLanes) {
    const Mask visible = load_lanes(forward.projected.reach + first) > 0.0f;
    if (!any(visible)) continue;
    const Group group(first, forward.count);
    Vec v[kHeadFloats + 3];
    group.read(job.v_rows, forward.projected.stride, kHeadFloats + 3, v);
    const Gaussian<Vec> gaussians = read_gaussians(forward, group);
    ProjectionGradient<Vec> g =
        Projection<Vec>(gaussians, forward.camera).backward(head_of<Footprint<Vec>>(v));

    Vec3<Vec> by_direction = {0.0f, 0.0f, 0.0f};
    if (forward.gaussians.sh) {
      const Vec* v_color = v + kHeadFloats;
      by_direction =
          sh_backward(job, group, visible, gaussians.mean, {v_color[0], v_color[1], v_color[2]});
    }
    group.add3(job.gradients.means, visible, g.gaussian.mean + by_direction);
    group.add(job.gradients.quats, 4, 4, visible, g.gaussian.quat);
    group.add3(job.gradients.scales, visible, g.gaussian.scale);
    group.add(job.gradients.opacities, 1, 1, visible, &g.gaussian.opacity);

    Vec terms[kPoseFloats];
    g.write_pose(by_direction, terms);
    for (int i = 0; i < kPoseFloats; ++i) pose[i] += zero_unless(visible, terms[i]);
  }
  for (int i = 0; i < kPoseFloats; ++i) v_pose[i] = sum_lanes(pose[i]);
}

template void project<kIsa>(const ProjectJob&, int, int);
template void project_backward<kIsa>(const ProjectBackwardJob&, int, int, float*);

}  // namespace tilesplat
