// This shim replaces CUDA's runtime library under emulation. Work on any stream runs immediately.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace {

// launchers/runtime.py answers these.
using Ask = uint64_t (*)(const char* what, const uint64_t* arguments);
Ask answer;
int capability, multiprocessors, shared_per_block;

template <class... Argument>
uint64_t ask(const char* what, Argument... argument) {
  const uint64_t arguments[] = {(uint64_t)argument...};
  return answer ? answer(what, arguments) : 0;
}

struct Symbol {
  const char *ptx, *name;
  int dynamic_shared = -1;  // the limit from cudaFuncSetAttribute, if any
};

// Maps host addresses to symbols. Programs register theirs before other statics are initialised.
std::map<const void*, Symbol>& symbols() {
  static auto* known = new std::map<const void*, Symbol>;
  return *known;
}

struct Configuration {
  dim3 grid, block;
  size_t shared;
};

thread_local std::vector<Configuration> pushed;
thread_local cudaError_t last_error;
constexpr int STATIC_SHARED = 48 << 10, THREADS = 1024, THREADS_PER_MULTIPROCESSOR = 2048;

cudaError_t fail_with(cudaError_t error) { return last_error = error; }

template <class T, class Value>
cudaError_t succeed_with(T* place, Value value) {
  *place = (T)value;
  return cudaSuccess;
}

bool fits(const void* address, size_t size) { return ask("fits", address, size); }

char* address_of(const void* symbol) {
  const auto found = symbols().find(symbol);
  return found == symbols().end() ? nullptr
                                  : (char*)ask("variable", found->second.ptx, found->second.name);
}

}  // namespace

extern "C" {

[[gnu::visibility("default")]] void runtime_open(Ask ask, const int* device) {
  answer = ask, capability = device[0], multiprocessors = device[1], shared_per_block = device[2];
}

// Each NVIDIA function that this file lacks is linked to a stub that calls this.
int report_not_emulated(const char* name) { return ask("not_emulated", name), 0; }

void** __cudaRegisterFatBinary(void* wrapper) {
  const char* const binary = static_cast<const char* const*>(wrapper)[1];
  const uint64_t size = reinterpret_cast<const uint64_t*>(binary)[1];
  return static_cast<void**>(memmem(binary, size, ".version", 8));
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }

void __cudaRegisterFunction(void** ptx, const char* host, char*, const char* name) {
  symbols()[host] = {reinterpret_cast<const char*>(ptx), name};
}
void __cudaRegisterVar(void** ptx, char* host, char*, const char* name) {
  symbols()[host] = {reinterpret_cast<const char*>(ptx), name};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void*) {
  return pushed.push_back({grid, block, shared}), 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  *grid = pushed.back().grid, *block = pushed.back().block, *shared = pushed.back().shared;
  *stream = nullptr;
  return pushed.pop_back(), cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t) {
  const auto found = symbols().find(kernel);
  if (found == symbols().end()) return fail_with(cudaErrorInvalidDeviceFunction);
  if (!grid.x || !grid.y || !grid.z) return fail_with(cudaErrorInvalidConfiguration);
  const Symbol& symbol = found->second;
  ask("launch", symbol.ptx, symbol.name, arguments, grid.x, grid.y, grid.z, block.x, block.y,
      block.z, shared, symbol.dynamic_shared + 1);
  return cudaSuccess;  // A fault is raised after the launcher returns, since an error may make it exit.
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) { return succeed_with(handle, kernel); }

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {
  return cudaError_t(report_not_emulated("cudaLaunchCooperativeKernel"));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* kernel, void** arguments) {
  for (unsigned i = 0; i < how->numAttrs; ++i)
    if (how->attrs[i].id == cudaLaunchAttributeClusterDimension) report_not_emulated("clusters of blocks");
  return cudaLaunchKernel(kernel, how->gridDim, how->blockDim, arguments, how->dynamicSmemBytes, 0);
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  const auto found = symbols().find(kernel);
  if (found == symbols().end()) return fail_with(cudaErrorInvalidDeviceFunction);
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (value > shared_per_block) return fail_with(cudaErrorInvalidValue);
  return succeed_with(&found->second.dynamic_shared, value);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  if (!symbols().count(kernel)) return fail_with(cudaErrorInvalidDeviceFunction);
  *attributes = {};
  attributes->ptxVersion = attributes->binaryVersion = capability;
  return succeed_with(&attributes->maxThreadsPerBlock, THREADS);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  return succeed_with(blocks, 1);
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  return succeed_with(blocks, 1);
}

cudaError_t cudaMalloc(void** address, size_t size) { return succeed_with(address, ask("allocate", size)); }
cudaError_t cudaMallocAsync(void** address, size_t size, cudaStream_t) { return cudaMalloc(address, size); }
cudaError_t cudaMallocManaged(void** address, size_t size, unsigned) { return cudaMalloc(address, size); }
cudaError_t cudaMallocHost(void** address, size_t size) { return cudaMalloc(address, size); }
cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) { return cudaMalloc(address, size); }
cudaError_t cudaMallocPitch(void** address, size_t* pitch, size_t width, size_t height) {
  return cudaMalloc(address, (*pitch = (width + 511) / 512 * 512) * height);
}

cudaError_t cudaFree(void* address) {
  return !address || ask("free", address) ? cudaSuccess : fail_with(cudaErrorInvalidValue);
}
cudaError_t cudaFreeAsync(void* address, cudaStream_t) { return cudaFree(address); }
cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) {
  if (fits(to, size) && fits(from, size)) memmove(to, from, size);
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy(to, from, size, kind);
}
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  for (size_t row = 0; row < height; ++row)
    cudaMemcpy((char*)to + row * to_pitch, (const char*)from + row * from_pitch, width, kind);
  return cudaSuccess;
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind);
}

cudaError_t cudaMemset(void* to, int byte, size_t size) {
  if (fits(to, size)) memset(to, byte, size);
  return cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* to, int byte, size_t size, cudaStream_t) { return cudaMemset(to, byte, size); }
cudaError_t cudaMemset2D(void* to, size_t pitch, int byte, size_t width, size_t height) {
  for (size_t row = 0; row < height; ++row) cudaMemset((char*)to + row * pitch, byte, width);
  return cudaSuccess;
}
cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int byte, size_t width, size_t height, cudaStream_t) {
  return cudaMemset2D(to, pitch, byte, width, height);
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return (*address = address_of(symbol)) ? cudaSuccess : fail_with(cudaErrorInvalidSymbol);
}
cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t offset,
                               cudaMemcpyKind kind) {
  const auto found = symbols().find(symbol);
  if (found == symbols().end()) return fail_with(cudaErrorInvalidSymbol);
  if (offset + size > ask("variable_size", found->second.ptx, found->second.name))
    return fail_with(cudaErrorInvalidValue);
  return cudaMemcpy(address_of(symbol) + offset, from, size, kind);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyToSymbol(symbol, from, size, offset, kind);
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t offset,
                                 cudaMemcpyKind kind) {
  const char* const from = address_of(symbol);
  return from ? cudaMemcpy(to, from + offset, size, kind) : fail_with(cudaErrorInvalidSymbol);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int) {
  *device = {};
  strcpy(device->name, "emulated");
  device->major = capability / 10, device->minor = capability % 10, device->warpSize = 32;
  device->multiProcessorCount = multiprocessors, device->maxBlocksPerMultiProcessor = 32;
  device->sharedMemPerBlock = STATIC_SHARED, device->sharedMemPerBlockOptin = shared_per_block;
  device->reservedSharedMemPerBlock = 1024, device->sharedMemPerMultiprocessor = shared_per_block + 1024;
  device->regsPerBlock = device->regsPerMultiprocessor = device->totalConstMem = 65536;
  device->maxThreadsPerBlock = device->maxThreadsDim[0] = device->maxThreadsDim[1] = THREADS;
  device->maxThreadsDim[2] = 64, device->maxThreadsPerMultiProcessor = THREADS_PER_MULTIPROCESSOR;
  device->maxGridSize[0] = INT32_MAX, device->maxGridSize[1] = device->maxGridSize[2] = 65535;
  device->totalGlobalMem = size_t(16) << 30, device->l2CacheSize = 4 << 20;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  cudaDeviceProp device;
  cudaGetDeviceProperties(&device, 0);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return succeed_with(value, device.major);
    case cudaDevAttrComputeCapabilityMinor: return succeed_with(value, device.minor);
    case cudaDevAttrMultiProcessorCount: return succeed_with(value, multiprocessors);
    case cudaDevAttrWarpSize: return succeed_with(value, device.warpSize);
    case cudaDevAttrMaxThreadsPerBlock: return succeed_with(value, THREADS);
    case cudaDevAttrMaxThreadsPerMultiProcessor: return succeed_with(value, THREADS_PER_MULTIPROCESSOR);
    case cudaDevAttrMaxSharedMemoryPerBlock: return succeed_with(value, STATIC_SHARED);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return succeed_with(value, shared_per_block);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return succeed_with(value, device.sharedMemPerMultiprocessor);
    case cudaDevAttrMaxGridDimX: return succeed_with(value, device.maxGridSize[0]);
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return succeed_with(value, device.maxGridSize[1]);
    case cudaDevAttrL2CacheSize: return succeed_with(value, device.l2CacheSize);
    default: return succeed_with(value, report_not_emulated(("device attribute " + std::to_string(attribute)).c_str()));
  }
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInvalidDeviceFunction: return "invalid device function";
    case cudaErrorInvalidSymbol: return "invalid device symbol";
    default: return "invalid argument";
  }
}
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

cudaError_t cudaGetDevice(int* device) { return succeed_with(device, 0); }
cudaError_t cudaGetDeviceCount(int* count) { return succeed_with(count, 1); }
cudaError_t cudaRuntimeGetVersion(int* version) { return succeed_with(version, CUDART_VERSION); }
cudaError_t cudaDriverGetVersion(int* version) { return succeed_with(version, CUDART_VERSION); }
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return succeed_with(stream, 1); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return succeed_with(stream, 1); }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return succeed_with(event, 1); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return succeed_with(event, 1); }
cudaError_t cudaEventElapsedTime(float* time, cudaEvent_t, cudaEvent_t) { return succeed_with(time, 1); }

#define NOTHING_TO_DO(name, ...) \
  cudaError_t name(__VA_ARGS__) { return cudaSuccess; }
NOTHING_TO_DO(cudaSetDevice, int)
NOTHING_TO_DO(cudaDeviceSynchronize)
NOTHING_TO_DO(cudaDeviceSetCacheConfig, cudaFuncCache)
NOTHING_TO_DO(cudaFuncSetCacheConfig, const void*, cudaFuncCache)
NOTHING_TO_DO(cudaStreamSynchronize, cudaStream_t)
NOTHING_TO_DO(cudaStreamWaitEvent, cudaStream_t, cudaEvent_t, unsigned)
NOTHING_TO_DO(cudaStreamDestroy, cudaStream_t)
NOTHING_TO_DO(cudaEventRecord, cudaEvent_t, cudaStream_t)
NOTHING_TO_DO(cudaEventSynchronize, cudaEvent_t)
NOTHING_TO_DO(cudaEventDestroy, cudaEvent_t)

}  // extern "C"
