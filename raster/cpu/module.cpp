// The rasterizer's Python bindings. _native.pyi describes them.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "../math/sh.h"
#include "arrays.h"
#include "exchange.h"
#include "frame.h"
#include "replay.h"
#include "resize.h"
#include "triangles.h"

namespace tilesplat {
namespace {

constexpr int kMaxImageSide = 1 << 15;

template <class Float>
using Arrays =
    std::tuple<Array<Float>, Array<Float>, Array<Float>, Array<Float>, std::optional<Array<Float>>>;

template <class Float>
GaussianArrays<Float> as_gaussians(const Arrays<Float>& arrays, size_t count, size_t harmonics) {
  const auto& [means, quats, scales, opacities, sh] = arrays;
  return {shaped(means, {count, 3}, "means"), shaped(quats, {count, 4}, "quats"),
          shaped(scales, {count, 3}, "scales"), shaped(opacities, {count}, "opacities"),
          sh ? shaped(*sh, {count, harmonics, 3}, "sh") : nullptr};
}

ProjectJob project_job(const Arrays<const float>& arrays, int sh_degree,
                       const Array<const float>& camera, const Projected& projected) {
  const size_t count = std::get<3>(arrays).size();
  const auto& sh = std::get<4>(arrays);
  const size_t harmonics = sh && sh->ndim() == 3 ? sh->shape(1) : 0;
  expect(count <= size_t(projected.padded), "rows");
  expect(sh_degree >= 0 && sh_degree <= kMaxShDegree, "sh_degree");
  expect(!sh || size_t((sh_degree + 1) * (sh_degree + 1)) <= harmonics, "sh");
  return {as_gaussians(arrays, count, harmonics),
          int(count),
          int(3 * harmonics),
          sh_degree,
          as_camera(camera),
          projected};
}

void project_arrays(Machine& machine, const Arrays<const float>& gaussians, int sh_degree,
                    const Array<const float>& camera, const Array<float>& rows,
                    const Array<float>& reach) {
  const ProjectJob job = project_job(gaussians, sh_degree, camera, as_projected(rows, reach));
  const auto kernel = TS_KERNEL(project, machine.isa);
  for_each_chunk(machine, job.projected.padded,
                 [&](int begin, int end) { kernel(job, begin, end); });
}

std::array<double, kPoseFloats> project_arrays_backward(
    Machine& machine, const Arrays<const float>& gaussians, int sh_degree,
    const Array<const float>& camera, const Array<float>& v_rows, const Array<float>& reach,
    const Arrays<float>& gradients) {
  const ProjectJob forward = project_job(gaussians, sh_degree, camera, as_projected(v_rows, reach));
  const ProjectBackwardJob job = {forward, v_rows.data(),
                                  as_gaussians(gradients, forward.count, forward.sh_stride / 3)};
  expect(std::get<4>(gaussians).has_value() == std::get<4>(gradients).has_value(), "sh");
  std::vector<std::array<float, kPoseFloats>> parts(forward.projected.padded / kChunk + 1);
  const auto kernel = TS_KERNEL(project_backward, machine.isa);
  for_each_chunk(machine, forward.projected.padded, [&](int begin, int end) {
    kernel(job, begin, end, parts[begin / kChunk].data());
  });
  std::array<double, kPoseFloats> v_pose = {};
  for (const auto& part : parts) {
    for (int i = 0; i < kPoseFloats; ++i) v_pose[i] += part[i];
  }
  return v_pose;
}

using PackedArrays =
    std::tuple<Array<const float>, Array<const short>, Array<const int>, Array<const uint8_t>,
               Array<const float>, Array<const int64_t>, Array<const float>, Array<const float>>;

PackedScene as_packed(const PackedArrays& arrays, int count) {
  const auto& [means, symbols, groups, textures, gains, words, steps, bases] = arrays;
  expect(count >= 0 && bases.ndim() == 3 && bases.shape(1) <= kMaxHigher, "the packed scene");
  const size_t group_count = (size_t(count) + kGroupSize - 1) / kGroupSize;
  const size_t blocks = group_count * kGroupBlocks, chunks = bases.shape(0),
               higher = bases.shape(1);
  const PackedScene scene = {
      shaped(means, {blocks, 3, kTexels}, "means"),
      shaped(symbols, {blocks, kSymbols, kTexels}, "symbols"),
      reinterpret_cast<const PackedGroup*>(shaped(groups, {group_count, 4}, "groups")),
      reinterpret_cast<const PackedTexture*>(shaped(textures, {gains.size(), 2}, "textures")),
      gains.data(),
      reinterpret_cast<const Word*>(shaped(words, {kAnySize, kGroupBlocks}, "words")),
      shaped(steps, {chunks, kSymbols}, "steps"),
      shaped(bases, {chunks, higher, higher}, "bases"),
      count,
      int(higher)};
  for (size_t g = 0; g < group_count; ++g) {
    const PackedGroup& group = scene.groups[g];
    expect(size_t(group.chunk) < chunks && group.first_texture >= 0 && group.first_strip >= 0 &&
               size_t(group.end_texture) <= gains.size(),
           "groups");
    size_t end_strip = group.first_strip;
    for (int t = group.first_texture; t < group.end_texture; ++t) {
      const PackedTexture texture = scene.textures[t];
      expect(texture.component < higher && (texture.words == 1 || texture.words == 2), "textures");
      end_strip += texture.words;
    }
    expect(end_strip <= words.shape(0), "words");
  }
  return scene;
}

void project_packed_scene(Machine& machine, const PackedArrays& arrays, int count, int sh_degree,
                          const Array<const float>& camera, const Array<float>& rows,
                          const Array<float>& reach) {
  const PackedProjectJob job = {as_packed(arrays, count), sh_degree, as_camera(camera),
                                as_projected(rows, reach)};
  expect(sh_degree >= 0 && sh_degree <= kMaxShDegree, "sh_degree");
  expect(sh_degree * (sh_degree + 2) <= job.scene.higher, "sh_degree");
  expect(job.projected.padded >= count && job.projected.padded - count < kBlock, "rows");
  const auto kernel = TS_KERNEL(project_packed, machine.isa);
  for_each_chunk(machine, job.projected.padded,
                 [&](int begin, int end) { kernel(job, begin, end); });
}

void expand(Machine& machine, const PackedArrays& arrays, int count, const Array<float>& sh) {
  const PackedScene scene = as_packed(arrays, count);
  float* out = shaped(sh, {size_t(count), size_t(scene.higher) + 1, 3}, "sh");
  const auto kernel = TS_KERNEL(expand_harmonics, machine.isa);
  for_each_chunk(machine, count, [&](int begin, int end) { kernel(scene, begin, end, out); });
}

void bin(Frame& frame, const Array<float>& rows, const Array<float>& reach, int width, int height) {
  expect(width > 0 && width <= kMaxImageSide && height > 0 && height <= kMaxImageSide, "the size");
  const int size = frame.techniques.macro_size;
  expect(size >= kFineSize && size <= kMacroSize && !(size & (size - 1)), "macro_size");
  frame.bin(as_projected(rows, reach), width, height);
}

BlendJob blend_job(const Frame& frame, const Array<float>& rows, const Array<float>& reach,
                   const StridedImage& image, const StridedImage& transmittance) {
  const Projected projected = as_projected(rows, reach);
  const size_t channels = image.shape(2);
  expect(channels > 0 && kHeadFloats + channels <= size_t(projected.stride), "rows");
  expect(kHeadFloats + channels + kRowAlignment > size_t(projected.stride), "rows");
  return {projected,
          int(channels),
          frame.techniques,
          nullptr,
          as_picture(image, frame.width(), frame.height(), channels),
          as_picture(transmittance, frame.width(), frame.height(), 1),
          frame.cell ? &*frame.cell : nullptr};
}

void blend_frame(Frame& frame, const Array<float>& rows, const Array<float>& reach,
                 const Array<const float>& background, const StridedImage& image,
                 const StridedImage& transmittance) {
  BlendJob job = blend_job(frame, rows, reach, image, transmittance);
  job.background = shaped(background, {size_t(job.channels)}, "background");
  frame.blend(job);
}

void weigh_frame(Frame& frame, const Array<float>& rows, const Array<float>& reach,
                 const Array<float>& weights) {
  const Projected projected = as_projected(rows, reach);
  frame.weigh(projected, shaped(weights, {rows.shape(0)}, "weights"));
}

void find_frame_medians(Frame& frame, const Array<float>& rows, const Array<float>& reach,
                        const Array<int32_t>& gaussians) {
  const size_t width = frame.width(), height = frame.height();
  frame.find_medians(as_projected(rows, reach), shaped(gaussians, {height, width}, "gaussians"));
}

void blend_frame_backward(Frame& frame, const Array<float>& rows, const Array<float>& reach,
                          const StridedImage& image, const StridedImage& transmittance,
                          const StridedImage& v_image,
                          const std::optional<StridedImage>& v_transmittance, bool absgrad) {
  const BlendJob forward = blend_job(frame, rows, reach, image, transmittance);
  const int width = frame.width(), height = frame.height();
  frame.blend_backward(
      {forward,
       as_picture(v_image, width, height, forward.channels),
       v_transmittance ? as_picture(*v_transmittance, width, height, 1) : Picture{},
       absgrad,
       {}});
}

void clip(Frame& frame, const std::optional<Array<const float>>& floats) {
  frame.cell.reset();
  if (!floats) return;
  const float* data = shaped(*floats, {sizeof(Cell) / sizeof(float)}, "cell");
  std::memcpy(&frame.cell.emplace(), data, sizeof(Cell));
}

void collect_frame(Frame& frame, const Array<float>& rows, const Array<float>& reach,
                   const Array<float>& v_rows, bool moments) {
  const Projected projected = as_projected(rows, reach);
  frame.collect(projected, shaped(v_rows, {rows.shape(0), rows.shape(1)}, "v_rows"), moments);
}

void read_frame_sums(const Frame& frame, int first, const Array<float>& out) {
  shaped(out, {kAnySize, kAnySize}, "out");
  frame.read_sums(first, int(out.shape(0)), int(out.shape(1)), out.data());
}

void add_frame_sums(Frame& frame, const Array<const int32_t>& gaussians,
                    const Array<const float>& sums) {
  shaped(sums, {gaussians.size(), kAnySize}, "sums");
  frame.add_sums(gaussians.data(), int(sums.shape(0)), int(sums.shape(1)), sums.data());
}

// The job's addresses cannot be checked here. The tests' emulator checks the same ones on a card.
void run_exchange(Machine& machine, const char* name, int items, const nb::bytes& job) {
  constexpr int kTaskItems = 128;
  const ExchangeKernel kernel = TS_KERNEL(find_exchange_kernel, machine.isa)(name);
  expect(kernel.run && kernel.job_bytes == job.size(), "the job");
  const char* bytes = job.c_str();
  const nb::gil_scoped_release released;
  machine.run((items + kTaskItems - 1) / kTaskItems, [&](int task) {
    kernel.run(bytes, task * kTaskItems, std::min(items, (task + 1) * kTaskItems));
  });
}

void draw_triangle_arrays(Machine& machine, const Array<const float>& vertices,
                          const Array<const int32_t>& faces, const Array<const double>& projection,
                          double near_plane, const Array<int32_t>& nearest,
                          const Array<float>& weights, const Array<float>& depths) {
  shaped(nearest, {kAnySize, kAnySize}, "nearest");
  const size_t height = nearest.shape(0), width = nearest.shape(1);
  expect(width <= kMaxImageSide && height <= kMaxImageSide, "the size");
  expect(vertices.size() / 3 <= INT32_MAX && faces.size() / 3 <= INT32_MAX, "the mesh");
  expect(near_plane > 0, "near_plane");
  draw_triangles(
      machine,
      {shaped(vertices, {kAnySize, 3}, "vertices"), shaped(faces, {kAnySize, 3}, "faces"),
       int(vertices.size() / 3), int(faces.size() / 3), shaped(projection, {3, 4}, "projection"),
       near_plane, int(width), int(height), nearest.data(),
       shaped(weights, {height, width, 3}, "weights"), shaped(depths, {height, width}, "depths")});
}

// The context, then the functions in the order of `Driver`.
using DriverAddresses = std::array<Address, sizeof(Driver) / sizeof(Address)>;
using Patches = std::vector<std::array<size_t, 3>>;

void make_replay(Replay* replay, const DriverAddresses& addresses) {
  Driver driver;
  std::memcpy(&driver, addresses.data(), sizeof driver);
  new (replay) Replay(driver);
}

DriverAddresses idle_driver() {
  const auto succeed = [](auto...) { return 0; };
  const Driver driver = {0, succeed, succeed, succeed, succeed, succeed, succeed};
  DriverAddresses addresses;
  std::memcpy(addresses.data(), &driver, sizeof driver);
  return addresses;
}

std::vector<Patch> as_patches(const Patches& given) {
  std::vector<Patch> patches;
  for (const auto& [place, index, amount] : given) patches.push_back({place, index, amount});
  return patches;
}

void add_command(Replay& replay, Operation operation, Address function, size_t size,
                 unsigned threads, const nb::bytes& job, const Patches& addresses,
                 const Patches& floats) {
  const std::vector<char> bytes(job.c_str(), job.c_str() + job.size());
  replay.add(
      {operation, function, size, threads, bytes, as_patches(addresses), as_patches(floats)});
}

int run_replay(const Replay& replay, Address stream, const Replay::Addresses& addresses,
               const Replay::Floats& floats, Address host, Address event) {
  return replay.run(stream, addresses, floats, {host, event});
}

void resize(const Array<const uint8_t>& source, const Array<uint8_t>& target) {
  shaped(source, {kAnySize, kAnySize, kAnySize}, "source");
  const size_t channels = source.shape(2);
  shaped(target, {kAnySize, kAnySize, channels}, "target");
  expect(source.size() > 0 && channels <= 4, "source");
  resize_area({source.data(), target.data(), source.shape(0), source.shape(1), target.shape(0),
               target.shape(1), channels});
}

}  // namespace
}  // namespace tilesplat

NB_MODULE(_native, m) {
  using namespace tilesplat;
  nb::set_leak_warnings(false);  // the default Machine lives as long as the process
  nb::enum_<Isa>(m, "Isa")
      .value("plain", Isa::plain)
      .value("avx2", Isa::avx2)
      .value("avx512", Isa::avx512)
      .value("neon", Isa::neon);
  m.def("supported_isas", &supported_isas);
  nb::class_<Machine>(m, "Machine")
      .def(nb::init<Isa, int>())
      .def_ro("isa", &Machine::isa)
      .def_ro("threads", &Machine::threads);
  nb::class_<Techniques>(m, "Techniques")
      .def_rw("macro_size", &Techniques::macro_size)
      .def_rw("cull", &Techniques::cull);
  nb::class_<FrameCounts>(m, "FrameCounts")
      .def_ro("macro_size", &FrameCounts::macro_size)
      .def_ro("entries", &FrameCounts::entries)
      .def_ro("pairs", &FrameCounts::pairs);
  nb::class_<Frame>(m, "Frame")
      .def(nb::init<Machine&>(), nb::keep_alive<1, 2>())
      .def_rw("techniques", &Frame::techniques)
      .def("clip", &clip, nb::arg("cell").none())
      .def("bin", &bin, ReleaseGil())
      .def("sort", &Frame::sort, ReleaseGil())
      .def("blend", &blend_frame, ReleaseGil())
      .def("weigh", &weigh_frame, ReleaseGil())
      .def("find_medians", &find_frame_medians, ReleaseGil())
      .def("blend_backward", &blend_frame_backward, ReleaseGil())
      .def("collect", &collect_frame, ReleaseGil())
      .def("has_sums", &Frame::has_sums)
      .def("read_sums", &read_frame_sums, ReleaseGil())
      .def("add_sums", &add_frame_sums, ReleaseGil())
      .def("counts", &Frame::counts, nb::arg("every") = 1);
  nb::enum_<Operation>(m, "Operation")
      .value("launch", Operation::launch)
      .value("clear", Operation::clear)
      .value("read_back", Operation::read_back);
  nb::class_<Replay>(m, "Replay")
      .def("__init__", &make_replay)
      .def("add", &add_command)
      .def("run", &run_replay, ReleaseGil());
  m.def("run_exchange", &run_exchange);
  m.def("resize", &resize, ReleaseGil());
  m.def("idle_driver", &idle_driver);
  m.def("project", &project_arrays, ReleaseGil());
  m.def("project_packed", &project_packed_scene, ReleaseGil());
  m.def("expand_harmonics", &expand, ReleaseGil());
  m.def("draw_triangles", &draw_triangle_arrays, ReleaseGil());
  m.def("project_backward", &project_arrays_backward, ReleaseGil());
}
