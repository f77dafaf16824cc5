// The video codec's Python bindings. Each takes the bytes of a Frame, as a CUDA kernel does:
// video/backend.py sizes its buffers, and video/payload.py checks what a file says of them.
#include <algorithm>

#include "../../raster/cpu/arrays.h"
#include "video.h"

namespace tilesplat::video {
namespace {

int* chunk_values(const Frame& frame, size_t more = 0) {
  return reinterpret_cast<int*>(scratch(size_t(kChunk) * frame.stride() + more));
}

void order(Machine& machine, const Frame& frame) {
  const auto kernel = TS_KERNEL(voxelise_chunk, machine.isa);
  machine.run(frame.chunks(), [&](int chunk) { kernel(frame, chunk); });
  sort_keys(machine, frame);
}

void model(Machine& machine, const Frame& frame) {
  const auto kernel = TS_KERNEL(model_chunk, machine.isa);
  std::mutex mutex;
  machine.run(frame.chunks(), [&](int chunk) {
    if (!frame.in_part(chunk)) return;
    int* values = chunk_values(frame, kTallies);
    u32* tallies = reinterpret_cast<u32*>(values + kChunk * frame.stride());
    std::fill_n(tallies, kTallies, 0);
    kernel(frame, chunk, values, tallies);
    const std::lock_guard lock(mutex);
    for (int i = 0; i < kTallies; ++i) frame.tallies[i] += tallies[i];
  });
}

void write(Machine& machine, const Frame& frame) {
  const auto kernel = TS_KERNEL(write_chunk, machine.isa);
  machine.run(frame.chunks(), [&](int chunk) { kernel(frame, chunk); });
}

void pack(Machine& machine, const Frame& frame) {
  machine.run(frame.chunks(), [&](int chunk) {
    for (int channel = -1; channel < frame.channels(); ++channel) {
      const int block = frame.block(chunk, channel), length = frame.blocks[block] / 2;
      std::copy_n(frame.room_end(chunk, channel) - length, length,
                  frame.words + frame.starts[block]);
    }
  });
}

void read(Machine& machine, const Frame& frame) {
  const auto kernel = TS_KERNEL(read_chunk, machine.isa);
  std::atomic<u32> wrong{0};
  machine.run(frame.chunks(),
              [&](int chunk) { wrong += !kernel(frame, chunk, chunk_values(frame)); });
  frame.tallies[0] = wrong;
}

template <void Stage(Machine&, const Frame&)>
void run(Machine& machine, const nb::bytes& bytes) {
  Frame frame;
  expect(bytes.size() == sizeof frame, "frame");
  std::memcpy(&frame, bytes.data(), sizeof frame);
  const nb::gil_scoped_release released;
  Stage(machine, frame);
}

}  // namespace

void bind(nb::module_& m) {
  m.def("order_frame", &run<order>);
  m.def("model_frame", &run<model>);
  m.def("write_frame", &run<write>);
  m.def("pack_frame", &run<pack>);
  m.def("read_frame", &run<read>);
}

}  // namespace tilesplat::video
