// A task is a run of faces, and all tasks share one depth buffer of atomic words: the depth's bits,
// then the face. The least word wins, so the picture does not depend on the threads.
//
// Edges are planes through the camera (Olano and Greer, 1997), so a face that reaches behind the
// camera needs no clipping.
#include "triangles.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <memory>

namespace tilesplat {
namespace {

constexpr int kRun = 4096;  // vertices, faces or pixels in a task
constexpr uint64_t kNothing = ~uint64_t(0);

struct Point {
  double x, y, z;
};

// A vertex's position in the picture. Most faces are culled by this alone.
struct Spot {
  float x, y;
  bool ahead;
};

Point projected(const TriangleJob& job, int vertex) {
  const float* v = job.vertices + 3 * int64_t(vertex);
  const auto row = [&](const double* m) { return m[0] * v[0] + m[1] * v[1] + m[2] * v[2] + m[3]; };
  return {row(job.projection), row(job.projection + 4), row(job.projection + 8)};
}

struct Triangle {
  Point corners[3], planes[3];  // a plane holds the edge opposite its corner
  double volume;

  Triangle(const TriangleJob& job, const int32_t* face) {
    for (int i = 0; i < 3; ++i) corners[i] = projected(job, face[i]);
    for (int i = 0; i < 3; ++i) {
      // Both faces at an edge multiply in the same order, so no pixel falls between them.
      const int from = (i + 1) % 3, to = (i + 2) % 3;
      const bool ascending = face[from] < face[to];
      const Point &a = corners[ascending ? from : to], &b = corners[ascending ? to : from];
      const double sign = ascending ? 1 : -1;
      planes[i] = {sign * (a.y * b.z - a.z * b.y), sign * (a.z * b.x - a.x * b.z),
                   sign * (a.x * b.y - a.y * b.x)};
    }
    volume = planes[0].x * corners[0].x + planes[0].y * corners[0].y + planes[0].z * corners[0].z;
  }

  // A corner's weight over the depth, times the volume.
  double share(int corner, int x, int y) const {
    const Point& plane = planes[corner];
    return plane.x * (x + 0.5) + plane.y * (y + 0.5) + plane.z;
  }
};

struct Bounds {
  float left = INFINITY, right = -INFINITY, top = INFINITY, bottom = -INFINITY;

  void add(float x, float y) {
    left = std::min(left, x), right = std::max(right, x);
    top = std::min(top, y), bottom = std::max(bottom, y);
  }
};

// The pixels whose centres lie between two coordinates, which float32 has rounded.
struct Pixels {
  int first, end;

  Pixels(float low, float high, int size) {
    constexpr float kSlack = 0.01f;
    const auto within = [&](float x) { return x > 0 ? (x < float(size) ? int(x) : size) : 0; };
    first = within(low + 0.5f - kSlack), end = within(high + 0.5f + kSlack);
  }
};

Bounds bounds_of(const TriangleJob& job, const Spot* spots, const int32_t* face) {
  Bounds bounds;
  for (int i = 0; i < 3; ++i) {
    const int from = face[i], to = face[(i + 1) % 3];
    if (spots[from].ahead) bounds.add(spots[from].x, spots[from].y);
    if (spots[from].ahead == spots[to].ahead) continue;
    const Point a = projected(job, from), b = projected(job, to);
    const double t = (job.near_plane - a.z) / (b.z - a.z);
    bounds.add(float((a.x + t * (b.x - a.x)) / job.near_plane),
               float((a.y + t * (b.y - a.y)) / job.near_plane));
  }
  return bounds;
}

void draw_face(const TriangleJob& job, const Spot* spots, int index, std::atomic<uint64_t>* words) {
  const int32_t* face = job.faces + 3 * int64_t(index);
  for (int i = 0; i < 3; ++i) {
    if (uint32_t(face[i]) >= uint32_t(job.vertex_count)) return;
  }
  const Bounds bounds = bounds_of(job, spots, face);
  const Pixels columns(bounds.left, bounds.right, job.width);
  const Pixels rows(bounds.top, bounds.bottom, job.height);
  if (columns.first >= columns.end || rows.first >= rows.end) return;
  const Triangle triangle(job, face);
  const double side = triangle.volume > 0 ? 1 : -1;
  for (int y = rows.first; y < rows.end; ++y) {
    for (int x = columns.first; x < columns.end; ++x) {
      const double a = triangle.share(0, x, y), b = triangle.share(1, x, y),
                   c = triangle.share(2, x, y);
      if (!((side * a >= 0) & (side * b >= 0) & (side * c >= 0))) continue;
      const float depth = float(triangle.volume / (a + b + c));
      if (!(depth >= job.near_plane && depth < INFINITY)) continue;
      uint32_t bits;
      std::memcpy(&bits, &depth, sizeof bits);
      const uint64_t own = uint64_t(bits) << 32 | uint32_t(index);
      std::atomic<uint64_t>& word = words[int64_t(y) * job.width + x];
      uint64_t seen = word.load(std::memory_order_relaxed);
      while (own < seen && !word.compare_exchange_weak(seen, own, std::memory_order_relaxed)) {
      }
    }
  }
}

void write_row(const TriangleJob& job, int y, const std::atomic<uint64_t>* words) {
  const int64_t row = int64_t(y) * job.width;
  const auto face_at = [&](int x) {
    return int32_t(uint32_t(words[row + x].load(std::memory_order_relaxed)));
  };
  for (int x = 0; x < job.width;) {
    const int32_t face = face_at(x);
    if (face < 0) {
      job.nearest[row + x] = -1, job.depths[row + x] = 0;
      std::fill_n(job.weights + 3 * (row + x++), 3, 0.0f);
      continue;
    }
    const Triangle triangle(job, job.faces + 3 * int64_t(face));
    for (; x < job.width && face_at(x) == face; ++x) {
      double shares[3];
      for (int i = 0; i < 3; ++i) shares[i] = triangle.share(i, x, y);
      const double scale = 1 / (shares[0] + shares[1] + shares[2]);
      job.nearest[row + x] = face, job.depths[row + x] = float(triangle.volume * scale);
      for (int i = 0; i < 3; ++i) job.weights[3 * (row + x) + i] = float(shares[i] * scale);
    }
  }
}

template <class Visit>
void for_each_of(Machine& machine, int64_t count, Visit visit) {
  machine.run(int((count + kRun - 1) / kRun), [&](int run) {
    const int64_t first = int64_t(run) * kRun, end = std::min(first + kRun, count);
    for (int64_t i = first; i < end; ++i) visit(int(i));
  });
}

}  // namespace

void draw_triangles(Machine& machine, const TriangleJob& job) {
  const int64_t pixels = int64_t(job.width) * job.height;
  const std::unique_ptr<Spot[]> spots(new Spot[job.vertex_count]);
  const std::unique_ptr<std::atomic<uint64_t>[]> words(new std::atomic<uint64_t>[pixels]);
  for_each_of(machine, pixels, [&](int i) { words[i].store(kNothing, std::memory_order_relaxed); });
  for_each_of(machine, job.vertex_count, [&](int i) {
    const Point p = projected(job, i);
    spots[i] = {float(p.x / p.z), float(p.y / p.z), p.z >= job.near_plane};
  });
  for_each_of(machine, job.face_count, [&](int i) { draw_face(job, spots.get(), i, words.get()); });
  machine.run(job.height, [&](int y) { write_row(job, y, words.get()); });
}

}  // namespace tilesplat
