// Checked views of numpy arrays, for the native modules. No kernel sees an array that is too small.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstring>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "kernels.h"

namespace tilesplat {

namespace nb = nanobind;

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using StridedImage = nb::ndarray<float, nb::ndim<3>, nb::device::cpu>;  // [H, W, channels]
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

constexpr size_t kAnySize = size_t(-1);

inline void expect(bool condition, const char* name) {
  if (!condition) throw std::invalid_argument(std::string(name) + " is out of range or misshapen");
}

template <class AnyArray>
auto* shaped(const AnyArray& array, std::initializer_list<size_t> shape, const char* name) {
  expect(array.ndim() == shape.size(), name);
  size_t axis = 0;
  for (const size_t size : shape) {
    expect(size == kAnySize || size == array.shape(axis), name);
    ++axis;
  }
  return array.data();
}

inline Projected as_projected(const Array<float>& rows, const Array<float>& reach) {
  shaped(rows, {kAnySize, kAnySize}, "rows");
  const size_t padded = rows.shape(0), stride = rows.shape(1);
  expect(padded % kBlock == 0 && padded < (1u << 30), "rows");
  expect(stride > 0 && stride % kRowAlignment == 0, "rows");
  return {rows.data(), shaped(reach, {2, padded}, "reach"), int(padded), int(stride)};
}

inline Camera as_camera(const Array<const float>& floats) {
  Camera camera;
  std::memcpy(&camera, shaped(floats, {sizeof camera / sizeof(float)}, "camera"), sizeof camera);
  return camera;
}

inline Picture as_picture(const StridedImage& image, size_t width, size_t height, size_t channels) {
  return {shaped(image, {height, width, channels}, "a picture"), ptrdiff_t(image.stride(0)),
          ptrdiff_t(image.stride(1)), ptrdiff_t(image.stride(2))};
}

}  // namespace tilesplat
