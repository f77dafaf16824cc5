// Encodes a vector of blocks in BC1 or BC7: fits their lines, chooses a mode, and packs the bits.
#pragma once

#include "line.h"

namespace tilesplat::TS_ISA {

struct Encoded {
  Vec decoded[3][kTexels], error;
  Word words[kLanes][2];
};

// A fitted line in whole numbers, from which one lane at a time is packed.
class LineBits {
 public:
  template <int First, int Count, int Width, bool Bc1>
  TS_INLINE explicit LineBits(const Line<First, Count, Width, Bc1>& line) : width_(Width) {
    for (int c = First; c < First + Count; ++c) {
      for (int end = 0; end < 2; ++end) store_truncated(codes_[end][c], line.codes[end][c]);
    }
    constexpr int kPerPart = kTexels / kParts;
    for (int part = 0; part < kParts; ++part) {
      Vec sum = 0.0f;
      for (int i = kPerPart; i--;)
        sum = sum * float(1 << Width) + line.indices[part * kPerPart + i];
      store_truncated(parts_[part], sum);
    }
  }

  TS_INLINE Word code(int lane, int end, int channel) const { return codes_[end][channel][lane]; }

  TS_INLINE Word indices(int lane) const {
    Word bits = 0;
    for (int part = kParts; part--;)
      bits = bits << (kTexels / kParts * width_) | parts_[part][lane];
    return bits;
  }

  // BC7 wants the first index in the lower half, and stores it without its top bit.
  TS_INLINE bool reversed(int lane) const { return parts_[0][lane] >> (width_ - 1) & 1; }

  TS_INLINE Word bc7_endpoints(int lane, int channel, int bits) const {
    const int first = reversed(lane);
    return code(lane, first, channel) | code(lane, 1 - first, channel) << bits;
  }

  TS_INLINE Word bc7_indices(int lane) const {
    const Word all = ~Word(0) >> (64 - kTexels * width_);
    const Word bits = reversed(lane) ? indices(lane) ^ all : indices(lane);
    return (bits & ((1u << (width_ - 1)) - 1)) | bits >> width_ << (width_ - 1);
  }

 private:
  static constexpr int kParts = 4;  // a float holds four indices exactly
  int width_, codes_[2][3][kLanes], parts_[kParts][kLanes];
};

inline void encode_bc1(const Texels& texels, Encoded& out) {
  const Line<0, 3, 2, true> line(texels, {{5, 1}, {6, 2}, {5, 1}});
  for (int c = 0; c < 3; ++c) {
    for (int i = 0; i < kTexels; ++i) out.decoded[c][i] = line.decoded[c][i];
  }
  out.error = line.error;
  const LineBits bits(line);
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto color = [&](int end) {
      return bits.code(lane, end, 0) << 11 | bits.code(lane, end, 1) << 5 | bits.code(lane, end, 2);
    };
    // Four colours need the greater endpoint first. Equal ones have index 0 throughout.
    const int first = color(0) < color(1);
    const Word along = first ? bits.indices(lane) ^ 0xffffffff : bits.indices(lane);
    const Word low = along & 0x55555555, high = along >> 1 & 0x55555555;
    const Word indices = high | (high ^ low) << 1;  // along the line, they go 0, 2, 3, 1
    out.words[lane][0] = color(first) | color(1 - first) << 16 | indices << 32;
    out.words[lane][1] = 0;
  }
}

TS_INLINE void pack_mode6(const LineBits& line, int lane, Word* words) {
  words[0] = kBc7Mode6;
  for (int c = 0; c < 3; ++c) words[0] |= line.bc7_endpoints(lane, c, 7) << (7 + 14 * c);
  words[1] = line.bc7_indices(lane) << 1;
}

TS_INLINE void pack_mode4(const LineBits& grey, const LineBits& chroma, bool wide_chroma, int lane,
                          Word* words) {
  const Word narrow = (wide_chroma ? grey : chroma).bc7_indices(lane);
  const Word wide = (wide_chroma ? chroma : grey).bc7_indices(lane);
  words[0] = kBc7Mode4 | (wide_chroma ? kBc7WideChroma : 0) |
             chroma.bc7_endpoints(lane, 1, 5) << 18 | chroma.bc7_endpoints(lane, 2, 5) << 28 |
             grey.bc7_endpoints(lane, 0, 6) << 38 | narrow << 50;
  words[1] = narrow >> 14 | wide << 17;
}

// Mode 6 has one fine line. Mode 4 has one for grey and one for chroma, and costs more to store.
inline void encode_bc7(const Texels& texels, Encoded& out) {
  constexpr float kMode4Price = 14;  // ten more bits, at 2 ln 2 each
  constexpr Endpoints kMode4[3] = {{6, 1}, {5, 1}, {5, 1}};
  const Line<0, 3, 4> single(texels, {{7, 2}, {7, 2}, {7, 2}});
  const Line<0, 1, 3> wide_grey(texels, kMode4);
  const Line<1, 2, 2> narrow_chroma(texels, kMode4);
  const Line<0, 1, 2> narrow_grey(texels, kMode4);
  const Line<1, 2, 3> wide_chroma(texels, kMode4);

  const Vec by_grey = wide_grey.error + narrow_chroma.error;
  const Vec by_chroma = narrow_grey.error + wide_chroma.error;
  const Mask swapped = by_chroma < by_grey;
  const Mask split = min(by_grey, by_chroma) + kMode4Price < single.error;
  out.error = select(split, min(by_grey, by_chroma), single.error);
  for (int i = 0; i < kTexels; ++i) {
    for (int c = 0; c < 3; ++c) {
      const Vec both = c ? select(swapped, wide_chroma.decoded[c][i], narrow_chroma.decoded[c][i])
                         : select(swapped, narrow_grey.decoded[c][i], wide_grey.decoded[c][i]);
      out.decoded[c][i] = select(split, both, single.decoded[c][i]);
    }
  }
  const LineBits one(single), grey[] = {LineBits(wide_grey), LineBits(narrow_grey)};
  const LineBits chroma[] = {LineBits(narrow_chroma), LineBits(wide_chroma)};
  for (int lane = 0; lane < kLanes; ++lane) {
    const bool wide = lane_bits(swapped) >> lane & 1;
    if (lane_bits(split) >> lane & 1) {
      pack_mode4(grey[wide], chroma[wide], wide, lane, out.words[lane]);
    } else {
      pack_mode6(one, lane, out.words[lane]);
    }
  }
}

}  // namespace tilesplat::TS_ISA
