// Stands in for libcuda.so.1: enough of NVIDIA's driver to list a card, load a cubin and take a
// launch. It runs nothing. build.py defines CUDA, CAPABILITY and STATUS, which cuInit returns.
#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

enum { kNoDevice = 100, kInvalidImage = 200, kInvalidContext = 201, kNotFound = 500 };
int pushed_contexts = 0;

}  // namespace

extern "C" {

int cuInit(unsigned) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible && *visible != '0' ? kNoDevice : STATUS;
}
int cuDriverGetVersion(int* version) { return *version = CUDA, 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "Test card"), 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
  *value = attribute == 75 ? CAPABILITY / 10 : attribute == 76 ? CAPABILITY % 10 : -1;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &pushed_contexts, 0; }
int cuCtxPushCurrent(void* context) { return pushed_contexts += context == &pushed_contexts, 0; }
int cuCtxPopCurrent(void**) { return --pushed_contexts, 0; }

int cuEventCreate(void** event, unsigned) { return *event = &pushed_contexts, 0; }
int cuEventRecord(void*, void*) { return 0; }
int cuEventSynchronize(void*) { return 0; }
int cuMemsetD32Async(unsigned* words, unsigned value, size_t count, void*) {
  return std::fill_n(words, count, value), 0;
}
int cuMemcpyDtoHAsync(void* host, const void* card, size_t size, void*) {
  return std::memcpy(host, card, size), 0;
}

// A module is a copy of its cubin, and a function is its name.
int cuModuleLoadData(std::string** module, const char* image) {
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
  if (!pushed_contexts) return kInvalidContext;
  if (std::memcmp(image, ELFMAG, SELFMAG) || header->e_machine != EM_CUDA) return kInvalidImage;
  *module = new std::string(image, header->e_shoff);
  return 0;
}
int cuModuleGetFunction(char** function, const std::string* module, const char* name) {
  if (module->find(std::string(".text.") + name + '\0') == std::string::npos) return kNotFound;
  return *function = strdup(name), 0;
}

// Describes the launch, in the memory that its struct's first field points to.
int cuLaunchKernel(const char* function, unsigned blocks, unsigned, unsigned, unsigned threads,
                   unsigned, unsigned, unsigned, void*, char*** arguments, void**) {
  if (!pushed_contexts) return kInvalidContext;
  return std::sprintf(*arguments[0], "%s %u %u", function, blocks, threads), 0;
}

int cuGetProcAddress_v2(const char* name, void** address, int version, unsigned long, int* status) {
  void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!std::strcmp(name, "cuGetProcAddress")) name = "cuGetProcAddress_v2";
  *address = version <= CUDA ? dlsym(self, name) : nullptr;
  if (status) *status = *address ? 0 : 1;
  return 0;
}
}
