// The block encoder's Python bindings. _native.pyi describes them.
#include <nanobind/stl/tuple.h>

#include "../../raster/cpu/arrays.h"
#include "../../raster/cpu/machine.h"
#include "kernels.h"

namespace tilesplat {
namespace {

using Floats = Array<const float>;

void encode_groups(const Machine& machine, const std::tuple<Floats, Floats, Floats>& gaussians,
                   const Floats& cameras, const Floats& basis, const Array<const uint8_t>& counts,
                   const Array<const uint8_t>& plan,
                   const std::tuple<Array<uint64_t>, Array<uint8_t>, Array<float>>& results) {
  const auto& [means, sh, weights] = gaussians;
  const auto& [blocks, gain_codes, color_shifts] = results;
  const size_t count = counts.size() * kGroupSize, views = cameras.size() / 3;
  const size_t textures = gain_codes.size();
  int degree = 1;
  while (degree < kMaxShDegree && size_t(degree * (degree + 2)) < basis.shape(0)) ++degree;
  const size_t higher = degree * (degree + 2);
  expect(views <= kMaxViews, "cameras");
  EncodeJob job = {shaped(means, {count, 3}, "means"),
                   shaped(sh, {count, higher, 3}, "sh"),
                   shaped(weights, {count, views + 1}, "weights"),
                   shaped(cameras, {views, 3}, "cameras"),
                   shaped(basis, {higher, higher}, "basis"),
                   reinterpret_cast<const PackedTexture*>(shaped(plan, {textures, 2}, "plan")),
                   degree,
                   int(views),
                   0,
                   reinterpret_cast<Word*>(shaped(blocks, {textures, kGroupBlocks, 2}, "blocks")),
                   gain_codes.data(),
                   shaped(color_shifts, {count, 3}, "color_shifts")};
  for (size_t t = 0; t < textures; ++t) {
    expect(job.plan[t].component < higher && job.plan[t].words - 1u < 2, "plan");
  }
  const auto kernel = TS_KERNEL(encode_group, machine.isa);
  size_t planned = 0;
  for (size_t group = 0; group < counts.size(); ++group) {
    job.textures = counts.data()[group];
    expect(job.textures <= kMaxGroupTextures && (planned += job.textures) <= textures, "counts");
    kernel(job, scratch(encode_scratch_floats(int(higher), job.textures)));
    job.means += kGroupSize * 3;
    job.sh += kGroupSize * higher * 3;
    job.weights += kGroupSize * (views + 1);
    job.color_shifts += kGroupSize * 3;
    job.plan += job.textures;
    job.blocks += job.textures * kGroupBlocks * 2;
    job.gain_codes += job.textures;
  }
}

}  // namespace

namespace video {
void bind(nb::module_& m);
}

}  // namespace tilesplat

NB_MODULE(_native, m) {
  using namespace tilesplat;
  nb::set_leak_warnings(false);
  m.def("encode_groups", &encode_groups, ReleaseGil());
  video::bind(m);
}
