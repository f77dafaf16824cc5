// Drawing one box of space alone. A pixel blends a Gaussian only if the pixel's ray is inside the
// box at the Gaussian's depth, so boxes that fill space share out every term of a pixel exactly.
#pragma once

#include "scalar.h"

namespace tilesplat {

// All floats. Keep in step with rows.py.
struct Cell {
  float rays[3][3];       // times (x, y, 1): the world's direction through a pixel, of camera z 1
  float low[3], high[3];  // the walls, relative to the camera; may be infinite
};

template <class F>
struct DepthWindow {
  F enter, leave;

  TS_INLINE auto holds(F depth) const { return (enter <= depth) & (depth < leave); }
};

// Two cells divide the same numbers at the wall between them, so one ends where the other starts.
template <class F>
TS_INLINE DepthWindow<F> window_at(const Cell& cell, F x, F y) {
  DepthWindow<F> window = {F(0), F(3e38f)};
  TS_UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    const float* ray = cell.rays[axis];
    const F exact = mul_add(x, F(ray[0]), mul_add(y, F(ray[1]), F(ray[2])));
    const F step = select(exact == F(0), F(1e-30f), exact);
    const F a = F(cell.low[axis]) / step, b = F(cell.high[axis]) / step;
    window = {max(window.enter, min(a, b)), min(window.leave, max(a, b))};
  }
  return window;
}

}  // namespace tilesplat
