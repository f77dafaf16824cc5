// Encodes one group's harmonics into its planned textures. A lane is a block, and a slot is one
// texel of a vector of blocks.
//
// Each Gaussian has its own measure of error: the squared change of its colour in the directions
// that it is seen from, less what a shift of its base colour can undo. Most are seen from a narrow
// cone, in which the components are far from independent. So each texture aims at what is best
// given that later ones will correct it, and then each is fitted again to what the others left.
#include "formats.h"

namespace tilesplat {
using namespace TS_ISA;
namespace {

constexpr int kSlots = kGroupSize / kLanes;
// The share of its target that a texture is expected to capture.
constexpr float kCaptured = 0.87f;
// A texel's step, relative to the error that one bit saves. Coarser endpoints deflate better.
constexpr float kUnitPerError = 0.25f;
// A texel's range covers at least this many standard deviations on each side.
constexpr float kCoveredDeviations = 5;

template <int Degree>
class GroupEncoder {
 public:
  GroupEncoder(const EncodeJob& job, float* scratch)
      : job_(job),
        slots_(reinterpret_cast<Slot*>(scratch)),
        layers_(reinterpret_cast<Layer*>(slots_ + kSlots)) {}

  void run() {
    for (int s = 0; s < kSlots; ++s) measure(s);
    float gains[kMaxGroupTextures];
    for (int t = 0; t < job_.textures; ++t) {
      aim(t);
      gains[t] = choose_gain(t);
      fit(t, gains[t], false);
    }
    for (int s = 0; s < kSlots; ++s) aim_directly(s);
    for (int t = 0; t < job_.textures; ++t) {
      aim(t);
      fit(t, gains[t], true);
    }
    for (int s = 0; s < kSlots; ++s) store_shift(s);
  }

 private:
  static constexpr int kHigher = Degree * (Degree + 2);
  using Harmonic = Vec[kHigher];

  struct Slot {
    Harmonic metric[kHigher];
    Harmonic mean;         // the harmonics' mean over the views
    Harmonic residual[3];  // the coefficients, less what the textures hold so far
    Vec target[3];         // what the current texture aims at
  };

  // One texture at one slot.
  struct Layer {
    Harmonic probe;  // its dot product with the residual is the best change of the texel
    Vec weight, held[3];
  };

  static int gaussian_at(int s, int lane) {
    return (s / kTexels * kLanes + lane) * kTexels + s % kTexels;
  }

  static void read(const float* array, int stride, int s, Vec* columns) {
    load_columns([&](int lane) { return array + gaussian_at(s, lane) * stride; }, stride, columns);
  }

  TS_INLINE static Vec inner(const Harmonic& a, const Harmonic& b) {
    Vec sums[3] = {};
    TS_UNROLL
    for (int k = 0; k < kHigher; ++k) sums[k % 3] = mul_add(a[k], b[k], sums[k % 3]);
    return sums[0] + sums[1] + sums[2];
  }

  Layer& layer(int t, int s) const { return layers_[t * kSlots + s]; }
  const float* component(int t) const { return job_.basis + job_.plan[t].component * kHigher; }

  void measure(int s) {
    Slot& slot = slots_[s];
    Vec mean[3], weights[kMaxViews + 1], sh[3 * kHigher];
    read(job_.means, 3, s, mean);
    read(job_.weights, job_.views + 1, s, weights);
    read(job_.sh, 3 * kHigher, s, sh);
    Vec total = weights[job_.views];
    for (int k = 0; k < kHigher; ++k) {
      for (int c = 0; c < 3; ++c) slot.residual[c][k] = sh[3 * k + c];
      for (int j = 0; j < kHigher; ++j) slot.metric[k][j] = j == k ? total * (kShDc * kShDc) : 0.0f;
      slot.mean[k] = 0.0f;
    }
    for (int v = 0; v < job_.views; ++v) {
      const Mask seen = weights[v] > 0.0f;
      if (!any(seen)) continue;
      Harmonic values;
      Harmonics<Vec>(Degree, {mean[0], mean[1], mean[2]}, job_.cameras + 3 * v)
          .for_each_higher(
              [&](int k, Vec y, const Vec3<Vec>&) { values[k - 1] = zero_unless(seen, y); });
      total += weights[v];
      for (int k = 0; k < kHigher; ++k) {
        const Vec weighted = values[k] * weights[v];
        slot.mean[k] += weighted;
        for (int j = 0; j <= k; ++j) slot.metric[k][j] += weighted * values[j];
      }
    }
    const Vec inverse_total = Vec(1.0f) / total;
    for (int k = 0; k < kHigher; ++k) {
      const Vec sum = slot.mean[k];
      slot.mean[k] = sum * inverse_total;
      for (int j = 0; j <= k; ++j) {
        slot.metric[j][k] = slot.metric[k][j] = slot.metric[k][j] - sum * slot.mean[j];
      }
    }
    look_ahead(s);
  }

  TS_INLINE void probe_with(const Harmonic* metric, int t, Layer& out) const {
    Harmonic direction, pull;
    for (int k = 0; k < kHigher; ++k) direction[k] = component(t)[k];
    for (int k = 0; k < kHigher; ++k) pull[k] = inner(metric[k], direction);
    out.weight = max(inner(pull, direction), 1e-12f);
    const Vec inverse = Vec(1.0f) / out.weight;
    for (int k = 0; k < kHigher; ++k) out.probe[k] = pull[k] * inverse;
  }

  // Goes from the last texture to the first, and takes what each will capture out of the metric.
  void look_ahead(int s) {
    Harmonic metric[kHigher];
    for (int k = 0; k < kHigher; ++k) {
      for (int j = 0; j < kHigher; ++j) metric[k][j] = slots_[s].metric[k][j];
    }
    for (int t = job_.textures; t--;) {
      Layer& at = layer(t, s);
      probe_with(metric, t, at);
      for (Vec& held : at.held) held = 0.0f;
      for (int k = 0; k < kHigher; ++k) {
        const Vec lost = at.probe[k] * at.weight * kCaptured;
        TS_UNROLL
        for (int j = 0; j < kHigher; ++j)
          metric[k][j] = neg_mul_add(lost, at.probe[j], metric[k][j]);
      }
    }
  }

  void aim_directly(int s) {
    for (int t = 0; t < job_.textures; ++t) probe_with(slots_[s].metric, t, layer(t, s));
  }

  void aim(int t) {
    for (int s = 0; s < kSlots; ++s) {
      const Layer& at = layer(t, s);
      Slot& slot = slots_[s];
      for (int c = 0; c < 3; ++c) slot.target[c] = at.held[c] + inner(at.probe, slot.residual[c]);
    }
  }

  float choose_gain(int t) {
    Vec weights = 0.0f, energies = 0.0f;
    for (int s = 0; s < kSlots; ++s) {
      const Vec* target = slots_[s].target;
      weights += layer(t, s).weight;
      energies += layer(t, s).weight *
                  max(max(target[0] * target[0], target[1] * target[1]), target[2] * target[2]);
    }
    const float weight = sum_lanes(weights), deviation = sqrtf(sum_lanes(energies) / weight);
    const float gain = tilesplat::max(kUnitPerError * sqrtf(kGroupSize / weight),
                                      deviation * (kCoveredDeviations / 128));
    const float code =
        clamp(floorf(log2f(gain) * kGainCodesPerOctave + 0.5f) + kUnitGainCode, 0.0f, 255.0f);
    job_.gain_codes[t] = uint8_t(code);
    return exp2f((code - kUnitGainCode) / kGainCodesPerOctave);
  }

  // When fitting `again`, a block changes only if that is better.
  void fit(int t, float gain, bool again) {
    for (int first = 0; first < kSlots; first += kTexels) {
      Texels texels;
      Vec before = 0.0f;
      for (int i = 0; i < kTexels; ++i) {
        const Layer& at = layer(t, first + i);
        texels.weights[i] = at.weight * (gain * gain);
        for (int c = 0; c < 3; ++c) {
          const Vec target = slots_[first + i].target[c], miss = target - at.held[c];
          texels.values[c][i] = target * (1 / gain) + zero_texel(c);
          before += at.weight * miss * miss;
        }
      }
      Encoded encoded;
      job_.plan[t].words == 1 ? encode_bc1(texels, encoded) : encode_bc7(texels, encoded);
      const Mask taken = again ? encoded.error < before : first_lanes_of(kLanes);
      for (int i = 0; i < kTexels; ++i) {
        for (int c = 0; c < 3; ++c) {
          Vec& held = layer(t, first + i).held[c];
          const Vec change =
              zero_unless(taken, (encoded.decoded[c][i] - zero_texel(c)) * gain - held);
          held += change;
          Vec* residual = slots_[first + i].residual[c];
          TS_UNROLL
          for (int k = 0; k < kHigher; ++k)
            residual[k] = neg_mul_add(change, component(t)[k], residual[k]);
        }
      }
      for (int lane = 0; lane < kLanes; ++lane) {
        if (!(lane_bits(taken) >> lane & 1)) continue;
        Word* block = job_.blocks + 2 * (t * kGroupBlocks + gaussian_at(first, lane) / kTexels);
        block[0] = encoded.words[lane][0], block[1] = encoded.words[lane][1];
      }
    }
  }

  void store_shift(int s) const {
    Vec shift[3];
    for (int c = 0; c < 3; ++c) shift[c] = inner(slots_[s].mean, slots_[s].residual[c]);
    store_columns(job_.color_shifts + 3 * gaussian_at(s, 0), 3 * kTexels, kLanes, 3, shift);
  }

  const EncodeJob& job_;
  Slot* const slots_;
  Layer* const layers_;
};

template <int Degree>
void encode_at_degree(const EncodeJob& job, float* scratch) {
  GroupEncoder<Degree>(job, scratch).run();
}

}  // namespace

template <Isa>
void encode_group(const EncodeJob& job, float* scratch) {
  constexpr decltype(&encode_at_degree<1>) kernels[kMaxShDegree] = {
      encode_at_degree<1>, encode_at_degree<2>, encode_at_degree<3>, encode_at_degree<4>};
  kernels[job.degree - 1](job, scratch);
}

template void encode_group<kIsa>(const EncodeJob&, float*);

}  // namespace tilesplat
