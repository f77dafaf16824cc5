// Opaque triangles through a depth buffer, sampled at pixel centres. Both sides are drawn.
#pragma once

#include <cstdint>

#include "machine.h"

namespace tilesplat {

struct TriangleJob {
  const float* vertices;  // [vertex_count, 3], in the world
  const int32_t* faces;   // [face_count, 3]; one that names no vertex is left out
  int vertex_count, face_count;
  const double* projection;  // [3, 4]: from the world to (x z, y z, z), with x and y in pixels
  double near_plane;
  int width, height;
  int32_t* nearest;  // [height, width]: the face, or -1
  float* weights;    // [height, width, 3]: of its corners, with perspective
  float* depths;     // [height, width]: camera z, or 0
};

void draw_triangles(Machine& machine, const TriangleJob& job);

}  // namespace tilesplat
