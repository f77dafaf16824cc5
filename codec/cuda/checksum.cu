// zlib's CRC-32 of a payload, computed on the card because a CPU would be the codec's bottleneck.
//
// A CRC is the remainder of a polynomial over GF(2), with x^0 in the top bit. So each thread finds
// that of its own piece, times x^8 for each byte after it, and the xor of them all is the whole's.
#include "../../raster/cuda/warp.cuh"

namespace tilesplat {

constexpr u32 kPolynomial = 0xedb88320, kOne = 0x80000000;
constexpr int kPieceBytes = 256;

struct ChecksumJob {
  const unsigned char* bytes;  // aligned to 4
  u32* remainders;             // [warps]: their xor is the CRC, inverted
  u32 length;
  u32 before;  // the CRC of what came before them
};

TS_INLINE u32 times_x(u32 a) { return a >> 1 ^ (a & 1 ? kPolynomial : 0); }

template <int Power>
TS_INLINE u32 times_x_to(u32 a) {
  TS_UNROLL
  for (int i = 0; i < Power; ++i) a = times_x(a);
  return a;
}

TS_INLINE u32 product(u32 a, u32 b) {
  u32 sum = 0;
  TS_UNROLL
  for (int power = 0; power < 32; ++power, b = times_x(b)) sum ^= a & kOne >> power ? b : 0;
  return sum;
}

// A thread is a piece.
extern "C" __global__ void checksum(const ChecksumJob job) {
  const i64 begin = i64(thread_in_grid()) * kPieceBytes;
  const i64 end = begin + kPieceBytes < job.length ? begin + kPieceBytes : job.length;
  u32 remainder = begin == 0 ? ~job.before : 0;
  i64 place = begin;
  for (; place + 4 <= end; place += 4) {
    remainder = times_x_to<32>(remainder ^ *reinterpret_cast<const u32*>(job.bytes + place));
  }
  for (; place < end; ++place) remainder = times_x_to<8>(remainder ^ job.bytes[place]);
  u32 factor = times_x_to<8>(kOne);
  for (u32 after = u32(job.length - end); after; after /= 2, factor = product(factor, factor)) {
    if (after % 2) remainder = product(remainder, factor);
  }
  for (int step = kWarp / 2; step; step /= 2) {
    remainder ^= __shfl_xor_sync(kAllLanes, remainder, step);
  }
  if (lane_id() == 0) job.remainders[thread_in_grid() / kWarp] = remainder;
}

}  // namespace tilesplat
