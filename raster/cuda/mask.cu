// Lists, for each fine tile, the entries of a batch whose ellipses touch it. A block is a batch.
// A lane makes one entry's mask of fine tiles, and a bit transpose turns a warp's 32 masks into
// one word of each fine tile's list. If a backward pass will follow, a warp then cuts one quad's
// share of the batch into segments.
#include "frame.cuh"

namespace tilesplat {

constexpr int kMaskThreads = 256, kMaskWarps = kMaskThreads / kWarp;
static_assert(kQuads <= kMaskWarps);
// Gaussians in a segment: few enough that no warp of the backward pass keeps the card waiting, and
// enough to pay for its checkpoint. It grows by this much with each kEntriesPerGrowth in the view.
constexpr int kSegmentLength = 96, kEntriesPerGrowth = 1 << 21;

struct MaskJob {
  Projected projected;
  Tiles tiles;
};

TS_INLINE u32 fine_mask(const Footprint<float>& footprint, int left, int top) {
  if (!TS_CULL) return kAllLanes;
  const Ellipse<float> ellipse(footprint, float(left), float(top));
  u32 mask = 0;
  TS_UNROLL
  for (int row = 0; row < kFineRows; ++row) {
    const Span<float> span =
        ellipse.row(float(row * kFineSize), kFineSize, kFineSize, kFineColumns);
    const int bits = max((1 << int(span.end)) - (1 << int(span.first)), 0);
    mask |= u32(bits) << row * kFineColumns;
  }
  return mask;
}

// Bit j of lane i's result is bit i of lane j's word.
TS_INLINE u32 transpose_bits(u32 word) {
  u32 low = 0x0000ffffu;  // the lower half of each group of 2 * step bits
  TS_UNROLL
  for (int step = kWarp / 2; step; step /= 2, low ^= low << step) {
    const u32 other = __shfl_xor_sync(kAllLanes, word, step);
    word = lane_id() & step ? (word & ~low) | (other >> step & low)
                            : (word & low) | (other << step & ~low);
  }
  return word;
}

// `word` is this lane's word of the union of the quad's four lists. With too few spare segments
// left, the piece stays whole, which costs only time.
TS_INLINE void cut_into_segments(const Tiles& tiles, int piece, u32 word) {
  const Segments& segments = tiles.segments;
  const int own = __popc(word), through = warp_scan(own);
  const int total = __shfl_sync(kAllLanes, through, kWarp - 1);
  const int usual = kSegmentLength * (1 + int(tiles.header->entries / kEntriesPerGrowth));
  const int parts = max((total + usual / 2) / usual, 1), length = total / parts + 1;
  const u32 cuts =
      __ballot_sync(kAllLanes, through / length > (through - own) / length && through < total) << 1;
  u64 spare = 0;
  if (cuts && lane_id() == 0) spare = atomicAdd(&tiles.header->spare_segments, u64(__popc(cuts)));
  spare = __shfl_sync(kAllLanes, spare, 0);
  const u64 own_spare = spare + __popc(cuts & ((1u << lane_id()) - 1));
  if (lane_id() == 0) {
    const bool fit = spare + __popc(cuts) <= u64(segments.spares);
    segments.pieces[piece] = fit ? Piece{cuts, segments.first_spare + int(spare)} : Piece{};
    segments.records[piece] = {{}, piece, 0};
  } else if (cuts >> lane_id() & 1 && own_spare < u64(segments.spares)) {
    segments.records[segments.first_spare + own_spare] = {{}, piece, lane_id()};
  }
}

extern "C" __global__ void __launch_bounds__(kMaskThreads) list_fine_tiles(const MaskJob job) {
  __shared__ u32 lists[kWarp][kWarp + 1];  // [fine tile][word]
  const Tiles& tiles = job.tiles;
  const int batch = blockIdx.x;
  if (batch >= tiles.header->batches) return;
  const BatchPlace place(tiles, batch);
  const u64* keys = tiles.keys + place.tile_first + place.offset;
  const int left = tiles.left(place.tile), top = tiles.top(place.tile);
  TS_UNROLL
  for (int i = 0; i < kBatch / kMaskThreads; ++i) {
    const int entry = i * kMaskThreads + threadIdx.x;
    u32 mask = 0;
    if (entry < place.size) {
      const float* row = job.projected.row(gaussian_of(keys[entry]));
      mask = fine_mask(load_head<Footprint<float>>(row), left, top);
    }
    lists[lane_id()][entry / kWarp] = transpose_bits(mask);
  }
  __syncthreads();
  const int quad = warp_id();
  if (quad >= kQuads) return;
  u32 either = 0;
  TS_UNROLL
  for (int corner = 0; corner < 4; ++corner) {
    const int fine = fine_of(quad, corner);
    either |= tiles.list(batch, fine)[lane_id()] = lists[fine][lane_id()];
  }
  if (tiles.segments.pieces) cut_into_segments(tiles, batch * kQuads + quad, either);
}

}  // namespace tilesplat
