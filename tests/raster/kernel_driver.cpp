// Runs training steps without Python, on every instruction set that the processor has, and fails
// if one strays from the plain kernels. For processors and sanitizers that Python cannot run under.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "../../raster/cpu/frame.h"
#include "../../splat/backends/cpu/kernels.h"

using namespace tilesplat;
using Floats = std::vector<float>;

namespace {

constexpr int kWidth = 75, kHeight = 53, kPixels = kWidth * kHeight, kCount = 40 * kBlock;
constexpr int kShFloats = 48, kFields = kSh + kShFloats;
constexpr Camera kCamera = {{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 4}},
                            {0, 0, -4},
                            70,
                            65,
                            35,
                            28,
                            kWidth,
                            kHeight,
                            0.01f,
                            1e10f,
                            0.3f,
                            1};

Floats noise(size_t count, float mean, float deviation) {
  std::mt19937 engine(unsigned(count) + unsigned(100 * deviation));
  std::normal_distribution<float> normal(mean, deviation);
  Floats values(count);
  for (float& value : values) value = normal(engine);
  return values;
}

// One group, with a texture of each kind whose blocks are random bits.
std::vector<Floats> unpack(Isa isa) {
  constexpr int kHigher = 3, kUsed = kGroupSize - 3;
  const Floats means = noise(3 * kGroupSize, 0, 1), bases = noise(kHigher * kHigher, 0, 0.5f);
  const Floats wide = noise(kSymbols * kGroupSize, 0, 30), steps(kSymbols, 0.02f), gains(3, 0.002f);
  const std::vector<short> symbols(wide.begin(), wide.end());
  std::vector<Word> words(5 * kGroupBlocks);
  std::generate(words.begin(), words.end(), std::mt19937_64());
  for (int i = kGroupBlocks; i < 5 * kGroupBlocks; i += 2) {
    words[i] = i < 3 * kGroupBlocks ? words[i] << 7 | kBc7Mode6 : words[i] << 7 | kBc7Mode4;
  }
  const PackedGroup group = {0, 0, 3, 0};
  const PackedTexture textures[] = {{0, 1}, {1, 2}, {2, 2}};
  const PackedScene scene = {means.data(), symbols.data(), &group,       textures, gains.data(),
                             words.data(), steps.data(),   bases.data(), kUsed,    kHigher};
  Floats rows(kGroupSize * kRowAlignment), reach(2 * kGroupSize), sh(kUsed * 3 * (kHigher + 1));
  const Projected projected = {rows.data(), reach.data(), kGroupSize, kRowAlignment};
  TS_KERNEL(project_packed, isa)({scene, 1, kCamera, projected}, 0, kGroupSize);
  TS_KERNEL(expand_harmonics, isa)(scene, 0, kGroupSize, sh.data());
  for (int i = 0; i < kGroupSize; ++i) {  // a hidden Gaussian's row may hold anything
    if (reach[i] == 0) std::fill_n(&rows[i * kRowAlignment], kRowAlignment, 0.0f);
  }
  return {rows, reach, sh};
}

std::vector<Floats> differentiate_surface(Isa isa) {
  const Floats image = noise(kSurfaceChannels * kPixels, 0.4f, 0.03f);
  const Floats transmittance = noise(kPixels, 0.4f, 0.2f);
  Floats v_image(image.size()), v_transmittance(kPixels);
  Floats planes(SurfaceJob::kPlanes * (kWidth + 2) * (kHeight + 2));
  const SurfaceWeights weights = {0.1f, 0.05f, 0.5f, 0.2f, 0.01f};
  const SurfaceJob job = {image.data(),
                          transmittance.data(),
                          nullptr,
                          v_image.data(),
                          v_transmittance.data(),
                          planes.data(),
                          kWidth,
                          kHeight,
                          70,
                          65,
                          35,
                          28,
                          weights};
  for (int pass = 0; pass < SurfaceJob::kPasses; ++pass) {
    TS_KERNEL(surface_pass, isa)(job, pass, 0, kHeight);
  }
  return {v_image, v_transmittance};
}

std::vector<Floats> train(Isa isa) {
  Machine machine(isa, 2);
  Frame frame(machine);
  Floats values = noise(kCount * kFields, 0, 1), state(kCount * kStateFields);
  const FieldArray parameters = {values.data(), kFields};
  for (int i = 0; i < kCount; ++i) {
    const Fields<float> gaussian = parameters.at<float>(i);
    for (int field = kLogScale; field < kLogit; ++field) gaussian.set(field, gaussian[field] - 3);
  }
  Floats rows(kCount * kRowAlignment), v_rows = rows, reach(2 * kCount);
  Floats image(3 * kPixels), v_image = image, transmittance(kPixels);
  const Projected projected = {rows.data(), reach.data(), kCount, kRowAlignment};
  const auto planes = [](Floats& pixels) { return Picture{pixels.data(), kWidth, 1, kPixels}; };
  const float background[] = {0.1f, 0.5f, 0.9f};
  const std::vector<uint8_t> photo(3 * kPixels, 100);

  const ProjectParametersJob projection = {parameters, 3, kCamera, projected};
  TS_KERNEL(project_parameters, isa)(projection, 0, kCount);
  frame.bin(projected, kWidth, kHeight);
  frame.sort();
  const BlendJob blend = {projected, 3, {}, background, planes(image), planes(transmittance)};
  frame.blend(blend);
  const LossJob loss = {kWidth,  kHeight,    image.data(), photo.data(),   3,
                        nullptr, background, 0.9f,         v_image.data(), {{1.1f, 1, 0.9f}, 1}};
  for (int channel = 0; channel < 3; ++channel) {
    TS_KERNEL(band_loss, isa)(loss, channel, 0, kHeight, scratch(loss_scratch_floats(kWidth)));
  }
  frame.blend_backward({blend, planes(v_image), {}, true, {}});
  frame.collect(projected, v_rows.data());
  const LearningRates rates = {1e-3f, 1e-2f, 1e-2f, 1e-2f, 1e-2f, 1e-3f, 0.8f, 0.99f, 0.7f, 0.2f};
  const AdamJob update = {projection,
                          {state.data(), kStateFields},
                          frame.sums(0, projected.padded, projected.stride),
                          rates,
                          true};
  Floats pose_sums(kPoseSums);
  TS_KERNEL(adam_update, isa)(update, 0, kCount, pose_sums.data());

  // The same count less three, from separate arrays, leaves a part-filled last vector.
  const int count = kCount - 3;
  const Floats means = noise(3 * count, 0, 1), quats = noise(4 * count, 0, 1);
  const Floats scales = noise(3 * count, 0.1f, 0.03f), opacities = noise(count, 0.5f, 0.1f);
  const Floats sh = noise(kShFloats * count, 0, 0.3f);
  Floats array_rows(rows.size()), v_means(means.size()), v_quats(quats.size());
  Floats v_scales(scales.size()), v_opacities(count), v_sh(sh.size()), v_pose(kPoseFloats);
  const ProjectJob arrays = {
      {means.data(), quats.data(), scales.data(), opacities.data(), sh.data()},
      count,
      kShFloats,
      3,
      kCamera,
      {array_rows.data(), reach.data(), kCount, kRowAlignment}};
  TS_KERNEL(project, isa)(arrays, 0, kCount);
  const ProjectBackwardJob backward = {
      arrays,
      v_rows.data(),
      {v_means.data(), v_quats.data(), v_scales.data(), v_opacities.data(), v_sh.data()}};
  TS_KERNEL(project_backward, isa)(backward, 0, kCount, v_pose.data());
  return {image,   transmittance, v_image,  v_rows,      values, state,  array_rows,
          v_means, v_quats,       v_scales, v_opacities, v_sh,   v_pose, pose_sums};
}

// Every array that the kernels write.
std::vector<Floats> run(Isa isa) {
  std::vector<Floats> arrays;
  for (const auto part : {train, unpack, differentiate_surface}) {
    for (const Floats& array : part(isa)) arrays.push_back(array);
  }
  return arrays;
}

}  // namespace

int main() {
  const std::vector<Floats> expected = run(Isa::plain);
  for (const Isa isa : supported_isas()) {
    const std::vector<Floats> found = run(isa);
    for (size_t array = 0; array < found.size(); ++array) {
      double error = 0, norm = 0;
      for (size_t i = 0; i < found[array].size(); ++i) {
        error += std::pow(found[array][i] - expected[array][i], 2);
        norm += std::pow(expected[array][i], 2);
      }
      if (!(error < 1e-6 * norm)) {
        std::printf("set %d, array %zu: error %g of %g\n", int(isa), array, error, norm);
        return 1;
      }
    }
  }
  std::printf("%zu instruction sets agree\n", supported_isas().size());
}
