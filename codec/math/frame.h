// One frame of splat video, as both devices' kernels see it. docs/tsvideo.md defines the format.
//
// The headers in this folder give the same bits on every device. They work in integers where they
// can, and never add to a float product that was rounded: only some compilers would fuse the two.
#pragma once

#include "../../raster/math/scalar.h"

#if defined(_MSC_VER) && !defined(__clang__) && !defined(__CUDACC__)
#include <intrin.h>
#endif

// Loops over lanes have no branches, so that a CPU's compiler makes vector code of them. It must
// not unroll them first. A loop of lookups stays scalar, and gains by unrolling.
#if defined(__GNUC__) && !defined(__CUDACC__)
#define TS_VECTOR_LOOP _Pragma("GCC unroll 1")
#define TS_SCALAR_LOOP _Pragma("GCC unroll 4")
#else
#define TS_VECTOR_LOOP
#define TS_SCALAR_LOOP
#endif
#define TS_EACH_LANE(c) TS_VECTOR_LOOP for (int c = 0; c < Lanes; ++c)

namespace tilesplat::video {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

constexpr int kChunk = 1024;  // Gaussians that are coded together, and apart from all others
constexpr int kLevels = 21;   // of the octree
constexpr int kFraction = 6;  // values are held to this many bits below a quantiser's step
constexpr int kLargestValue = (1 << 23) - 1;  // keeps the transform's products within 32 bits

// Channels. Each from kScale on is a third of a decorrelated triple, apart from the opacity.
constexpr int kMove = 0, kTurn = 3, kOpacity = 6, kScale = 7, kColor = 10;
constexpr int channels_of(int degree) { return kColor + 3 * (degree + 1) * (degree + 1); }
constexpr int stride_of(int degree) { return (channels_of(degree) + 7) / 8 * 8; }
constexpr int kMostTriples = 25;

// A chunk has a block of words for its octree, and then one for each channel.
constexpr int kMostOctreeEvents = 13 * kChunk;  // when every Gaussian has one close neighbour
constexpr int kOctreeRoom = 14 * kChunk, kChannelRoom = 3 * kChunk + 32;  // in words

// What the encoder counts: each table's tokens, and then these.
constexpr int kTables = 29, kTokens = 256;
constexpr int kRawBits = kTables * kTokens, kNotFinite = kRawBits + 1, kTooFar = kRawBits + 2;
constexpr int kTallies = kRawBits + 3;

// One step of the transform: it joins the rows [first, split) to those from `split` on.
struct alignas(8) Node {
  u16 first, split;
  u16 share;  // of the second part in the whole, in 128ths
  u16 step;   // of its quantiser
};

struct Steps {  // what a value of 1 stands for
  float centre[3], move, turn, opacity, scale, colors[kMostTriples];
};

enum Part { kEveryChunk, kSampleOfChunks, kOtherChunks };  // keep in step with video/layout.py
constexpr int kChunksPerSample = 16;

// Rows are in the key frame's Morton order, and padded to whole chunks. Only the Gaussians that
// an encoder is given are not. A GPU holds each [rows, stride] in tiles: see cuda/tile.cuh.
struct Frame {
  float *means, *quats, *log_scales, *logits, *sh;
  // Kept from frame to frame.
  u64* keys;          // [rows]: the key frame's voxels
  Node* nodes;        // [rows]: each chunk's, from its root down
  int* height_ends;   // [chunks, kHeights + 1]: on a GPU. Where the nodes of each height end
  int* coefficients;  // [rows, stride]: quantised, by node
  int* changes;       // [rows, stride]: since the frame before
  int* order;         // [count]: encoder. Where each row is among the Gaussians
  u8* forms;          // [rows]: encoder. How each ellipsoid is written
  // Used by this frame alone.
  int* values;         // [rows, stride]: on a GPU. A CPU keeps one chunk's in its cache
  u32* events;         // [rows, stride]: encoder
  u32* octree_events;  // [chunks, kMostOctreeEvents]: encoder
  u16* rooms;          // [chunks, kOctreeRoom + channels * kChannelRoom]: encoder
  int* blocks;         // [chunks, 1 + channels]: twice the length, plus 1 if it keeps its velocity
  int* starts;         // [chunks, 1 + channels]: in `words`
  u16* words;          // the blocks end to end, and two words more
  u32* tallies;        // [kTallies] for an encoder. For a decoder, [1]: the invalid blocks
  const u32* intervals;  // [kTables, kTokens]: a token's start, and its frequency << 16
  const u8* tokens;      // [kTables, kRange]: decoder
  int count, degree;
  int age;   // frames since the key frame
  int part;  // which chunks to model
  int knee;  // beyond 2^knee from the centre, the grid widens with distance
  Steps steps, inverse_steps;

  TS_INLINE int triples() const { return (degree + 1) * (degree + 1); }
  TS_INLINE int channels() const { return channels_of(degree); }
  TS_INLINE int stride() const { return stride_of(degree); }
  TS_INLINE int chunks() const { return (count + kChunk - 1) / kChunk; }
  TS_INLINE int size_of(int chunk) const {
    return count - chunk * kChunk < kChunk ? count - chunk * kChunk : kChunk;
  }
  TS_INLINE bool in_part(int chunk) const {
    return part == kEveryChunk || (chunk % kChunksPerSample == 0) == (part == kSampleOfChunks);
  }
  // A block's place in `blocks` and `starts`. The octree is channel -1.
  TS_INLINE int block(int chunk, int channel) const {
    return chunk * (1 + channels()) + 1 + channel;
  }
  // A block is written backwards, from here.
  TS_INLINE u16* room_end(int chunk, int channel) const {
    const i64 whole = kOctreeRoom + channels() * kChannelRoom;
    return rooms + chunk * whole + kOctreeRoom + (1 + channel) * kChannelRoom;
  }
};

TS_INLINE int least(int a, int b) { return a < b ? a : b; }
TS_INLINE int most(int a, int b) { return a > b ? a : b; }
TS_INLINE int magnitude(int x) { return x < 0 ? -x : x; }
// A damaged frame may overflow, and then wraps around on every device alike.
TS_INLINE int plus(int a, int b) { return int(u32(a) + u32(b)); }
TS_INLINE int minus(int a, int b) { return int(u32(a) - u32(b)); }
TS_INLINE int times(int a, int b) { return int(u32(a) * u32(b)); }

#if defined(__CUDACC__)
TS_INLINE u32 bits_of(float x) { return __float_as_uint(x); }
TS_INLINE float float_of(u32 bits) { return __uint_as_float(bits); }
TS_INLINE float over(float a, float b) { return __fdiv_rn(a, b); }
TS_INLINE int top_bit(u32 x) { return 31 - __clz(x); }
#else
TS_INLINE u32 bits_of(float x) { return __builtin_bit_cast(u32, x); }
TS_INLINE float float_of(u32 bits) { return __builtin_bit_cast(float, bits); }
TS_INLINE float over(float a, float b) { return a / b; }
#if defined(_MSC_VER) && !defined(__clang__)
TS_INLINE int top_bit(u32 x) {
  unsigned long index;
  _BitScanReverse(&index, x);
  return int(index);
}
#else
TS_INLINE int top_bit(u32 x) { return 31 - __builtin_clz(x); }
#endif
#endif

// Selects by masks: a chain of `?:` becomes branches, and then the loop cannot be vectorised.
TS_INLINE int either(bool condition, int a, int b) { return b ^ ((a ^ b) & -int(condition)); }
TS_INLINE float either(bool condition, float a, float b) {
  return float_of(either(condition, int(bits_of(a)), int(bits_of(b))));
}
TS_INLINE float least(float a, float b) { return either(a < b, a, b); }
TS_INLINE float most(float a, float b) { return either(a > b, a, b); }
TS_INLINE float within(float x, float low, float high) { return least(most(x, low), high); }

TS_INLINE int top_bit(u64 x) { return x >> 32 ? 32 + top_bit(u32(x >> 32)) : top_bit(u32(x)); }

}  // namespace tilesplat::video
