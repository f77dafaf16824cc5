// Projects a packed scene, or expands its harmonics. A lane is a Gaussian, and so a texel. Blocks
// are decoded in registers, and only for vectors that hold a visible Gaussian.
#include "rows.h"
#include "simd_pair.h"

namespace tilesplat {
using namespace TS_ISA;
namespace {

// Looking an endpoint up is one load. Converting and spreading it is several slow steps.
struct EndpointTable {
  float values[9][256] = {};

  constexpr EndpointTable() {
    for (int width = 5; width <= 8; ++width) {
      for (int code = 0; code < 1 << width; ++code) values[width][code] = widened(code, width);
    }
  }
};
constexpr EndpointTable kEndpoints;

// Compilers turn these loops into a widening load, and a shift by a vector. F is Vec or Warp.
template <class F>
struct Lanes {
  static constexpr int kCount = sizeof(F) / sizeof(float);
  int first;

  TS_INLINE static F endpoint(int code, int width) { return kEndpoints.values[width][code]; }

  TS_INLINE static F symbols(const short* address) {
    float lanes[kCount];
    TS_VECTORISE
    for (int i = 0; i < kCount; ++i) lanes[i] = float(address[i]);
    return load<F>(lanes);
  }

  TS_INLINE F indices(Word bits, int width) const {
    const unsigned low = unsigned(bits >> (first * width)), high = unsigned(bits >> (8 * width));
    float lanes[kCount];
    TS_VECTORISE
    for (int i = 0; i < kCount; ++i) {
      lanes[i] = float(int((i < 8 ? low : high) >> ((i & 7) * width) & ((1u << width) - 1)));
    }
    return load<F>(lanes);
  }
};

using Packed = PackedGaussian<Vec, Lanes<Vec>>;
using PackedWarp = PackedGaussian<Warp, Lanes<Warp>>;

// Colours are decoded a warp at a time, whose registers share the work on the endpoints.
template <int Degree>
TS_FLATTEN void project_at_degree(const PackedProjectJob& job, int begin, int end) {
  constexpr int kStrands = kWarpPixels / kLanes;
  for (int start = begin; start < end; start += kWarpPixels) {
    Vec3<Warp> colors = {0.0f, 0.0f, 0.0f};
    bool decoded = false;
    for (int i = 0; i < kStrands; ++i) {
      const int first = start + i * kLanes;
      const Projection<Vec> projection(Packed(job.scene, first).geometry(), job.camera);
      const Vec2<Vec> reach = projection.reach();
      const Mask visible = projection.visible(reach) & first_lanes_of(job.scene.count - first);
      if (!any(visible)) {
        mark_hidden(job.projected, first);
        continue;
      }
      if (!decoded) {
        colors = PackedWarp(job.scene, start).color<Degree>(job.camera.position);
        decoded = true;
      }
      const Vec3<Vec> color = {half_of(colors.x, i), half_of(colors.y, i), half_of(colors.z, i)};
      store_projected(job.projected, first, visible, projection.footprint, reach, color);
    }
  }
}

}  // namespace

template <Isa>
void project_packed(const PackedProjectJob& job, int begin, int end) {
  constexpr decltype(&project_at_degree<0>) kernels[kMaxShDegree + 1] = {
      project_at_degree<0>, project_at_degree<1>, project_at_degree<2>, project_at_degree<3>,
      project_at_degree<4>};
  kernels[job.sh_degree](job, begin, end);
}

template <Isa>
TS_FLATTEN void expand_harmonics(const PackedScene& scene, int begin, int end, float* sh) {
  const int floats = 3 * (scene.higher + 1);
  for (int first = begin; first < end && first < scene.count; first += kLanes) {
    const Packed packed(scene, first);
    Vec3<Vec> sums[kMaxShCoefficients] = {packed.base_color() * Vec(1 / kShDc)};
    packed.for_each_component([&](const float* weights, const Vec3<Vec>& amount) {
      for (int k = 0; k < scene.higher; ++k) sums[k + 1] = sums[k + 1] + amount * Vec(weights[k]);
    });
    Vec columns[3 * kMaxShCoefficients];
    for (int k = 0; k <= scene.higher; ++k) {
      const Vec3<Vec> rgb = rgb_of(sums[k]);
      columns[3 * k] = rgb.x, columns[3 * k + 1] = rgb.y, columns[3 * k + 2] = rgb.z;
    }
    store_columns(sh + ptrdiff_t(first) * floats, floats, scene.count - first, floats, columns);
  }
}

template void project_packed<kIsa>(const PackedProjectJob&, int, int);
template void expand_harmonics<kIsa>(const PackedScene&, int, int, float*);

}  // namespace tilesplat
