// The camera as the projection kernels are given it.
#pragma once

#include "../math/projection.h"

namespace tilesplat {

// The pose and the lens stay on the card, so that the host never waits to read them.
struct Viewpoint {
  const float *viewmat, *intrinsics;  // [4, 4] and [3, 3]
  float width, height, near_plane, far_plane, eps2d, antialiased;
};

TS_INLINE Vec3<float> load3(const float* p) { return {p[0], p[1], p[2]}; }

TS_INLINE Camera camera_at(const Viewpoint& v) {
  const float *m = v.viewmat, *k = v.intrinsics;
  const Vec3<float> x = load3(m), y = load3(m + 4), z = load3(m + 8);
  const Vec3<float> position =
      (cross(y, z) * m[3] + cross(z, x) * m[7] + cross(x, y) * m[11]) * (-1 / dot(x, cross(y, z)));
  return {{{x.x, x.y, x.z, m[3]}, {y.x, y.y, y.z, m[7]}, {z.x, z.y, z.z, m[11]}},
          {position.x, position.y, position.z},
          k[0],
          k[4],
          k[2],
          k[5],
          v.width,
          v.height,
          v.near_plane,
          v.far_plane,
          v.eps2d,
          v.antialiased};
}

}  // namespace tilesplat
