// The halo exchange: projected Gaussians that may reach into another rank's cell travel there as
// records. A record is a row's footprint and channels, and then its reach.
#pragma once

#include "footprint.h"
#include "tiles.h"

namespace tilesplat {

// A rank's own projected Gaussians, followed by its halo.
struct Pool {
  float* rows;   // [padded, stride]
  float* boxes;  // [box_fields, padded]: the reach, and on a GPU then the centre and the depth
  int padded, stride, box_fields;
  int floats;  // of a row: those in use

  TS_INLINE float* row(int i) const { return rows + (long long)i * stride; }
  TS_INLINE float& box(int field, int i) const { return boxes[(long long)field * padded + i]; }
};

// Lists, for each other rank, the Gaussians that it may have to blend. It also hides those that
// stay here and lie wholly in hidden tiles.
struct RouteJob {
  Pool pool;
  const float* cells;           // [ranks, 2, 3]: each one's walls, relative to the camera
  const unsigned char* hidden;  // a flag for each tile of the picture, or null
  int* routes;                  // [ranks, room], in no particular order
  int* counts;                  // [ranks], added to, even past the room
  int* in_view;                 // added to
  float rays[9];                // as in Cell
  int own, ranks, rank, room, width, height;

  // The first loop gathers, so that the second vectorises. Most Gaussians end there.
  template <class Team>
  TS_INLINE void run(int group) const {
    constexpr int kCount = kTeamItems / Team::kSize;
    const int first = group * kTeamItems + Team::first();
    int visible = 0, numbers[kCount];
    float left[kCount], top[kCount], right[kCount], bottom[kCount], depth[kCount];
    for (int i = first; i < first + kCount && i < own; ++i) {
      const float across = pool.box(0, i), down = pool.box(1, i);
      if (!(across > 0)) continue;
      const auto& f = *reinterpret_cast<const Footprint<float>*>(pool.row(i));
      left[visible] = f.x - across, right[visible] = f.x + across, depth[visible] = f.depth;
      top[visible] = f.y - down, bottom[visible] = f.y + down, numbers[visible++] = i;
    }
    const float* walls = cells + 6 * rank;
    int inside[kCount], corner[kCount];
    for (int n = 0; n < visible; ++n) {
      const Rectangle r = on_screen(left[n], top[n], right[n], bottom[n]);
      const Box box = box_of(r, depth[n]);
      inside[n] = 1;
      TS_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        inside[n] &= (box.low[axis] > walls[axis]) & (box.high[axis] < walls[3 + axis]);
      }
      corner[n] = row_of(r.top) * tile_columns(width) + column_of(r.left);
    }
    for (int n = 0; n < visible; ++n) {
      const bool may_hide = hidden && hidden[corner[n]];
      if (inside[n] && !may_hide) continue;
      const Rectangle r = on_screen(left[n], top[n], right[n], bottom[n]);
      const bool travels = !inside[n] && send<Team>(numbers[n], box_of(r, depth[n]));
      if (may_hide && !travels && is_hidden(r)) pool.box(0, numbers[n]) = 0;
    }
    if ((visible = Team::sum(visible)) && Team::first() == 0) Team::add(in_view, visible);
  }

  struct Rectangle {
    float left, top, right, bottom;
  };
  struct Box {
    float low[3], high[3];
  };

  TS_INLINE Rectangle on_screen(float left, float top, float right, float bottom) const {
    return {max(left, 0.0f), max(top, 0.0f), min(right, float(width)), min(bottom, float(height))};
  }
  TS_INLINE int column_of(float x) const {
    return int(clamp(x, 0.0f, float(width - 1))) / kTileWidth;
  }
  TS_INLINE int row_of(float y) const {
    return int(clamp(y, 0.0f, float(height - 1))) / kTileHeight;
  }

  // A Gaussian is blended at points that all have its depth, within the rectangle around its
  // footprint. This is the bounding box of those points.
  TS_INLINE Box box_of(const Rectangle& r, float depth) const {
    Box box;
    TS_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const float x = rays[3 * axis], y = rays[3 * axis + 1];
      const float middle =
          0.5f * (x * (r.left + r.right) + y * (r.top + r.bottom)) + rays[3 * axis + 2];
      const float half =
          0.5f * (abs(x) * (r.right - r.left + 1) + abs(y) * (r.bottom - r.top + 1)) + 1e-5f;
      box.low[axis] = (middle - half) * depth;
      box.high[axis] = (middle + half) * depth;
    }
    return box;
  }

  // Lists a Gaussian for every other cell that its box meets, and returns whether there is one.
  template <class Team>
  TS_INLINE bool send(int gaussian, const Box& box) const {
    bool travels = false;
    for (int other = 0; other < ranks; ++other) {
      const float* walls = cells + 6 * other;
      bool meets = other != rank;
      TS_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        meets &= (box.high[axis] >= walls[axis]) & (box.low[axis] <= walls[3 + axis]);
      }
      if (!meets) continue;
      travels = true;
      const int place = Team::add(counts + other, 1);
      if (place < room) routes[(long long)other * room + place] = gaussian;
    }
    return travels;
  }

  TS_INLINE bool is_hidden(const Rectangle& r) const {
    for (int row = row_of(r.top); row <= row_of(r.bottom); ++row) {
      for (int column = column_of(r.left); column <= column_of(r.right); ++column) {
        if (!hidden[row * tile_columns(width) + column]) return false;
      }
    }
    return true;
  }
};

// Fills each rank's share of the records. Those that it does not need get a reach of zero.
struct PackHaloJob {
  Pool pool;
  const int* routes;  // [ranks, room]
  const int* counts;  // [ranks]
  const int* firsts;  // [ranks + 1]: where each rank's records begin
  float* records;     // [count, pool.floats + 2]
  int* origins;       // [count]: the Gaussian of each record
  int own, room, count;

  template <class Team>
  TS_INLINE void run(int group) const {
    for (int i = group * kTeamItems + Team::first(); i < (group + 1) * kTeamItems && i < count;
         i += Team::kSize) {
      int rank = 0;
      while (i >= firsts[rank + 1]) ++rank;
      const int place = i - firsts[rank];
      const bool used = place < counts[rank];
      // The sums of an unused record are zero. They are spread out, since they are added
      // atomically.
      const int origin = origins[i] = used  ? routes[(long long)rank * room + place]
                                      : own ? i % own
                                            : 0;
      float* record = records + (long long)i * (pool.floats + 2);
      for (int k = 0; k < pool.floats; ++k) record[k] = used ? pool.row(origin)[k] : 0;
      for (int k = 0; k < 2; ++k) record[pool.floats + k] = used ? pool.box(k, origin) : 0;
    }
  }
};

// Puts the records that arrived after the rank's own Gaussians.
struct UnpackHaloJob {
  Pool pool;
  const float* records;
  int own, count;

  template <class Team>
  TS_INLINE void run(int group) const {
    for (int i = group * kTeamItems + Team::first(); i < (group + 1) * kTeamItems && i < count;
         i += Team::kSize) {
      const float* record = records + (long long)i * (pool.floats + 2);
      float* row = pool.row(own + i);
      for (int k = 0; k < pool.stride; ++k) row[k] = k < pool.floats ? record[k] : 0;
      for (int k = 0; k < 2; ++k) pool.box(k, own + i) = record[pool.floats + k];
      if (pool.box_fields == 2) continue;
      const auto& f = *reinterpret_cast<const Footprint<float>*>(record);
      pool.box(2, own + i) = f.x;
      pool.box(3, own + i) = f.y;
      pool.box(4, own + i) = f.depth;
    }
  }
};

}  // namespace tilesplat
