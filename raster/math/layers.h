// Composing a picture from the layers of several ranks, a strip on each, and the derivative of
// that. Ranks are numbered front to back. tiles.h says how threads map to work.
//
// A rank sends each strip's owner a message: a slot for each of the strip's tiles, and then the
// tiles that have one, each its channels and its transmittance. The answer has a state for each
// scored tile, and then the gradients of those that were sent, in the same slots.
#pragma once

#include "tiles.h"

namespace tilesplat {

// A transmittance: what lies behind changes no 8-bit value by half a step.
constexpr float kOpaque = 1 / 512.0f;

// Slots that hold no tile. If a sender lacked room, all of its slots are void, and so is the step:
// every strip then answers with void states, and every gradient is zero.
constexpr int kNoSlot = -1, kVoidSlot = -2;
enum TileState : unsigned char { kLit, kHidden, kVoid };

// In tiles of the whole picture. The owner draws from `first` to `end`, and scores from `top` to
// `bottom`. The rest is a margin for the loss's filters.
struct Strip {
  int first, top, bottom, end;

  TS_INLINE int drawn() const { return end - first; }
  TS_INLINE int scored() const { return bottom - top; }
  TS_INLINE int state_words() const { return (scored() + 3) / 4; }
};

// One message for each rank, in one buffer.
struct Messages {
  int* words;
  const int* offsets;  // [ranks]
  int* own;            // the message of this `rank` to itself, which need not be in the buffer
  int rank;
  int half;  // whether pixels are half floats

  TS_INLINE int* of(int other) const { return other == rank ? own : words + offsets[other]; }
};

// A rank's own layer, as it is divided among the strips.
struct Layer {
  Planes planes;
  const Strip* strips;  // [ranks]
  int* places;      // [ranks, most]: n for the nth scored tile, -2 - n in the margin, or kNoSlot
  int ranks, most;  // no strip has more tiles than `most`
};

// Chooses the tiles to send, and numbers them.
struct ChooseTilesJob {
  Layer layer;
  const unsigned char* hidden;  // a flag for each tile of the picture, or null
  int* counts;                  // [2, ranks], added to: of scored tiles, and of those in the margin
  int* hidden_count;            // added to
  int even_empty;

  template <class Team>
  TS_INLINE void run(int item) const {
    const int rank = item / layer.most;
    const Strip strip = layer.strips[rank];
    const int tile = strip.first + item % layer.most;
    if (tile >= strip.end) return;
    TileValues<Team> light;
    light.read(layer.planes, layer.planes.count, tile, 1);
    const bool covered = light.any([](float t) { return !(t >= 1); }) || even_empty;
    if (Team::first() != 0) return;
    const bool is_scored = tile >= strip.top && tile < strip.bottom;
    int place = kNoSlot;
    if (hidden && hidden[tile]) {
      if (is_scored) Team::add(hidden_count, 1);
    } else if (covered) {
      place =
          is_scored ? Team::add(counts + rank, 1) : -2 - Team::add(counts + layer.ranks + rank, 1);
    }
    layer.places[item] = place;
  }
};

struct PackLayerJob {
  Layer layer;
  Messages messages;
  const int *counts, *rooms;  // [sizes]. The first two rows are those of ChooseTilesJob.
  int sizes;

  template <class Team>
  TS_INLINE void run(int item) const {
    const int rank = item / layer.most, index = item % layer.most;
    const Strip strip = layer.strips[rank];
    if (index >= strip.drawn()) return;
    bool overflowed = false;
    for (int i = Team::first(); i < sizes; i += Team::kSize) overflowed |= counts[i] > rooms[i];
    const int place = layer.places[item];
    const int slot = Team::any(overflowed) ? kVoidSlot
                     : place >= kNoSlot    ? place
                                           : rooms[rank] - 2 - place;
    int* message = messages.of(rank);
    if (Team::first() == 0) message[index] = slot;
    if (slot < 0) return;
    const int planes = layer.planes.count + 1;
    for (int plane = 0; plane < planes; ++plane) {
      TileValues<Team> values;
      values.read(layer.planes, plane, strip.first + index, 0);
      values.pack(message + strip.drawn(), (long long)slot * planes + plane, messages.half);
    }
  }
};

// The layers that have arrived at a strip's owner.
struct StripLayers {
  Messages messages;
  const float* background;  // [channels]
  Strip strip;
  int ranks, channels;

  TS_INLINE int slot(int rank, int tile) const { return messages.of(rank)[tile]; }

  template <class Values>
  TS_INLINE void read(int rank, int tile, int plane, Values& out) const {
    const long long index = (long long)slot(rank, tile) * (channels + 1) + plane;
    out.unpack(messages.of(rank) + strip.drawn(), index, messages.half);
  }

  // Multiplies `light` by that layer's transmittance.
  template <class Values>
  TS_INLINE void pass_through(int rank, int tile, Values& light) const {
    if (slot(rank, tile) < 0) return;
    Values through;
    read(rank, tile, channels, through);
    Values::each([&](int i) { light[i] *= through[i]; });
  }
};

struct ComposeStripJob {
  StripLayers layers;
  Planes picture;  // the rows that are drawn

  template <class Team>
  TS_INLINE void run(int tile) const {
    using Values = TileValues<Team>;
    Values sum, own;
    for (int channel = 0; channel < layers.channels; ++channel) {
      sum.fill(layers.background[channel]);
      for (int rank = layers.ranks - 1; rank >= 0; --rank) {
        if (layers.slot(rank, tile) < 0) continue;
        layers.pass_through(rank, tile, sum);
        layers.read(rank, tile, channel, own);
        Values::each([&](int i) { sum[i] += own[i]; });
      }
      sum.write(picture, channel, tile);
    }
    sum.fill(1);
    for (int rank = 0; rank < layers.ranks; ++rank) layers.pass_through(rank, tile, sum);
    sum.write(picture, layers.channels, tile);
  }
};

// Each layer's gradient is that of the picture, times the light that reaches the layer. Its
// transmittance's gradient is also dotted with the colour behind it.
struct DifferentiateStripJob {
  StripLayers layers;
  Planes gradient;  // of the rows that are drawn
  Messages answers;
  float scale;
  int abandoned;  // whether to void the step anyway

  template <class Team>
  TS_INLINE void run(int scored) const {
    using Values = TileValues<Team>;
    const int tile = layers.strip.top - layers.strip.first + scored, channels = layers.channels;
    if (!write_states<Team>(tile, scored)) return;
    Values shade, light, given, own;  // `shade` is the colour behind, dotted with its gradient
    gradient.transmittance ? shade.read(gradient, channels, tile, 0) : shade.fill(0);
    for (int channel = 0; channel < channels; ++channel) {
      const float behind = layers.background[channel];
      if (behind == 0) continue;
      given.read(gradient, channel, tile, 0);
      Values::each([&](int i) { shade[i] += given[i] * behind; });
    }
    for (int rank = layers.ranks - 1; rank >= 0; --rank) {
      if (layers.slot(rank, tile) < 0) continue;
      light.fill(scale);
      for (int nearer = 0; nearer < rank; ++nearer) layers.pass_through(nearer, tile, light);
      int* out = answers.of(rank) + layers.strip.state_words();
      const long long first = (long long)layers.slot(rank, tile) * (channels + 1);
      Values::each([&](int i) { own[i] = light[i] * shade[i]; });
      own.pack(out, first + channels, answers.half);
      layers.pass_through(rank, tile, shade);
      for (int channel = 0; channel < channels; ++channel) {
        given.read(gradient, channel, tile, 0);
        layers.read(rank, tile, channel, own);
        Values::each([&](int i) {
          shade[i] += given[i] * own[i];
          given[i] *= light[i];
        });
        given.pack(out, first + channel, answers.half);
      }
    }
  }

  // Returns false if the step is void.
  template <class Team>
  TS_INLINE bool write_states(int tile, int scored) const {
    bool is_void = abandoned, lit = true;
    for (int rank = 0; rank < layers.ranks; ++rank) is_void |= layers.slot(rank, tile) == kVoidSlot;
    TileValues<Team> light;
    light.fill(1);
    for (int rank = 0; rank < layers.ranks; ++rank) {
      auto* states = reinterpret_cast<unsigned char*>(answers.of(rank));
      if (Team::first() == 0) states[scored] = is_void ? kVoid : lit ? kLit : kHidden;
      if (!lit || layers.slot(rank, tile) < 0 || rank == layers.ranks - 1) continue;
      layers.pass_through(rank, tile, light);
      lit = light.any([](float t) { return !(t < kOpaque); });
    }
    return !is_void;
  }
};

// Writes the gradient of the rank's whole layer, from the strips' answers.
struct UnpackGradientJob {
  Layer layer;  // its planes are the gradient
  Messages answers;
  unsigned char* hidden;  // a flag for each tile of the picture, or null
  float scale;

  template <class Team>
  TS_INLINE void run(int item) const {
    const int rank = item / layer.most;
    const Strip strip = layer.strips[rank];
    const int tile = strip.first + item % layer.most, planes = layer.planes.count + 1;
    if (tile < strip.top || tile >= strip.bottom) return;
    const int* answer = answers.of(rank);
    const int state = reinterpret_cast<const unsigned char*>(answer)[tile - strip.top];
    if (hidden && state != kVoid && Team::first() == 0) hidden[tile] = state == kHidden;
    const int slot = state == kVoid ? kNoSlot : layer.places[item];
    TileValues<Team> values;
    values.fill(0);
    for (int plane = 0; plane < planes; ++plane) {
      if (slot >= 0) {
        values.unpack(answer + strip.state_words(), (long long)slot * planes + plane, answers.half);
        values.each([&](int i) { values[i] *= scale; });
      }
      values.write(layer.planes, plane, tile);
    }
  }
};

}  // namespace tilesplat
