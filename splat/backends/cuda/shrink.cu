// Shrinks a photo or a mask by exact area, for the resolution ramp. A thread is a new pixel.
// On a line of old * new units, the edges of both grids are whole numbers.
#include "../../../raster/cuda/warp.cuh"

namespace tilesplat {

struct ShrinkJob {
  const unsigned char* source;
  unsigned char* target;
  int old_width, old_height, width, height, channels;
  int is_mask;  // then a mean below 255 becomes 0
};

TS_INLINE int overlap(int old_pixel, int old_size, int pixel, int size) {
  return min((old_pixel + 1) * size, (pixel + 1) * old_size) -
         max(old_pixel * size, pixel * old_size);
}

extern "C" __global__ void shrink(const ShrinkJob job) {
  const int i = thread_in_grid(), x = i % job.width, y = i / job.width;
  if (y >= job.height) return;
  float sums[4] = {};
  for (int v = y * job.old_height / job.height; v * job.height < (y + 1) * job.old_height; ++v) {
    const float down = float(overlap(v, job.old_height, y, job.height));
    for (int u = x * job.old_width / job.width; u * job.width < (x + 1) * job.old_width; ++u) {
      const float area = down * float(overlap(u, job.old_width, x, job.width));
      const unsigned char* pixel = job.source + (i64(v) * job.old_width + u) * job.channels;
      TS_UNROLL
      for (int c = 0; c < 4; ++c) sums[c] += c < job.channels ? area * pixel[c] : 0;
    }
  }
  TS_UNROLL
  for (int c = 0; c < 4; ++c) {
    const int mean = int(rintf(sums[c] / (float(job.old_width) * float(job.old_height))));
    if (c < job.channels)
      job.target[i64(i) * job.channels + c] = job.is_mask && mean < 255 ? 0 : mean;
  }
}

}  // namespace tilesplat
