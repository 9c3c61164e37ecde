// This shim replaces CUDA's runtime library under emulation. Work on any stream runs immediately,
// and Python keeps the order that a GPU would guarantee.
#include <cuda_runtime_api.h>

#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "requests.h"

namespace {

struct Symbol {
  const char *ptx, *name;
};

// Maps host addresses to symbols. Programs register theirs before other statics are initialised.
std::map<const void*, Symbol>& symbols() {
  static auto* known = new std::map<const void*, Symbol>;
  return *known;
}

struct Configuration {
  dim3 grid, block;
  size_t shared;
  void* stream;
};

thread_local std::vector<Configuration> pushed;
thread_local cudaError_t last_error;

cudaError_t fail_with(cudaError_t error) { return last_error = error; }

template <class T, class Value>
cudaError_t succeed_with(T* place, Value value) {
  *place = (T)value;
  return cudaSuccess;
}

cudaError_t status_of(uint64_t error) { return error ? fail_with(cudaError_t(error)) : cudaSuccess; }

// Makes a request that cannot fail. A fault is raised after the launcher returns, since an error
// may make it exit.
template <class... Argument>
cudaError_t tell(const char* what, Argument... argument) {
  return ask(what, argument...), cudaSuccess;
}

Symbol* symbol_at(const void* address) {
  const auto found = symbols().find(address);
  return found == symbols().end() ? nullptr : &found->second;
}

// The attributes of a launch that matter here. The others only tune it, or let it start earlier.
struct Attributes {
  bool is_cooperative = false;
  dim3 cluster = {0, 0, 0};
  int portable_cluster_mode = 0;
};

Attributes attributes_of(const cudaLaunchConfig_t* how) {
  constexpr int portable_cluster_mode = 17;  // Older toolkits have no name for it.
  Attributes found;
  for (const cudaLaunchAttribute* attribute = how->attrs; attribute < how->attrs + how->numAttrs; ++attribute) {
    const cudaLaunchAttributeValue& value = attribute->val;
    if (attribute->id == cudaLaunchAttributeCooperative) found.is_cooperative = value.cooperative;
    if (attribute->id == cudaLaunchAttributeClusterDimension)
      found.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
    if (attribute->id == portable_cluster_mode) std::memcpy(&found.portable_cluster_mode, &value, sizeof(int));
  }
  return found;
}

cudaError_t launch(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                   cudaStream_t stream, Attributes attributes = {}) {
  const Symbol* symbol = symbol_at(kernel);
  if (!symbol) return fail_with(cudaErrorInvalidDeviceFunction);
  const dim3 cluster = attributes.cluster;
  return status_of(ask("launch", symbol->ptx, symbol->name, arguments, stream, attributes.is_cooperative,
                       attributes.portable_cluster_mode, shared, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                       cluster.x, cluster.y, cluster.z));
}

// Asks for a count that depends on a launch's clusters. The answer is negative if they are invalid.
cudaError_t cluster_occupancy(const char* what, int* count, const void* kernel, const cudaLaunchConfig_t* how) {
  const Symbol* symbol = symbol_at(kernel);
  if (!symbol) return fail_with(cudaErrorInvalidDeviceFunction);
  const dim3 block = how->blockDim, cluster = attributes_of(how).cluster;
  const int found = ask(what, symbol->ptx, symbol->name, block.x * block.y * block.z, how->dynamicSmemBytes,
                        cluster.x, cluster.y, cluster.z);
  return found < 0 ? fail_with(cudaErrorInvalidClusterSize) : succeed_with(count, found);
}

// Finds `size` bytes of a variable, and passes their address to `copy`.
template <class Copy>
cudaError_t with_variable(const void* variable, size_t offset, size_t size, Copy copy) {
  const Symbol* symbol = symbol_at(variable);
  if (!symbol) return fail_with(cudaErrorInvalidSymbol);
  if (offset + size > ask("variable_size", symbol->ptx, symbol->name)) return fail_with(cudaErrorInvalidValue);
  return copy((char*)ask("variable", symbol->ptx, symbol->name) + offset);
}

}  // namespace

extern "C" {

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

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
  return pushed.push_back({grid, block, shared, stream}), 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  *grid = pushed.back().grid, *block = pushed.back().block, *shared = pushed.back().shared;
  *stream = pushed.back().stream;
  return pushed.pop_back(), cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t stream) {
  return launch(kernel, grid, block, arguments, shared, stream);
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) { return succeed_with(handle, kernel); }

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                                        size_t shared, cudaStream_t stream) {
  return launch(kernel, grid, block, arguments, shared, stream, {true});
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* kernel, void** arguments) {
  return launch(kernel, how->gridDim, how->blockDim, arguments, how->dynamicSmemBytes, how->stream, attributes_of(how));
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  const Symbol* symbol = symbol_at(kernel);
  if (!symbol) return fail_with(cudaErrorInvalidDeviceFunction);
  switch (attribute) {
    case cudaFuncAttributeMaxDynamicSharedMemorySize:
      return status_of(value < 0 ? cudaErrorInvalidValue : ask("opt_in", symbol->ptx, symbol->name, value));
    case cudaFuncAttributeNonPortableClusterSizeAllowed:
      return tell("allow_large_clusters", symbol->ptx, symbol->name, value != 0);
    case cudaFuncAttributeRequiredClusterWidth:
    case cudaFuncAttributeRequiredClusterHeight:
    case cudaFuncAttributeRequiredClusterDepth:
      if (value < 0) return fail_with(cudaErrorInvalidValue);
      return tell("require_cluster", symbol->ptx, symbol->name, attribute - cudaFuncAttributeRequiredClusterWidth, value);
    default: return cudaSuccess;
  }
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  const Symbol* symbol = symbol_at(kernel);
  if (!symbol) return fail_with(cudaErrorInvalidDeviceFunction);
  *attributes = {};
  attributes->ptxVersion = ask("compiled_for");
  attributes->binaryVersion = 10 * ask("property", "major") + ask("property", "minor");
  attributes->numRegs = ask("registers", symbol->ptx, symbol->name);
  attributes->sharedSizeBytes = ask("static_shared", symbol->ptx, symbol->name);
  attributes->maxDynamicSharedSizeBytes = ask("dynamic_shared_limit", symbol->ptx, symbol->name);
  attributes->nonPortableClusterSizeAllowed = ask("allows_large_clusters", symbol->ptx, symbol->name);
  attributes->requiredClusterWidth = ask("required_cluster", symbol->ptx, symbol->name, 0);
  attributes->requiredClusterHeight = ask("required_cluster", symbol->ptx, symbol->name, 1);
  attributes->requiredClusterDepth = ask("required_cluster", symbol->ptx, symbol->name, 2);
  return succeed_with(&attributes->maxThreadsPerBlock, ask("max_threads", symbol->ptx, symbol->name));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel, int threads, size_t shared) {
  const Symbol* symbol = symbol_at(kernel);
  if (!symbol) return fail_with(cudaErrorInvalidDeviceFunction);
  if (threads <= 0) return fail_with(cudaErrorInvalidValue);
  return succeed_with(blocks, ask("occupancy", symbol->ptx, symbol->name, threads, shared));
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel, int threads,
                                                                   size_t shared, unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared);
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* kernel, const cudaLaunchConfig_t* how) {
  return cluster_occupancy("active_clusters", clusters, kernel, how);
}
cudaError_t cudaOccupancyMaxPotentialClusterSize(int* size, const void* kernel, const cudaLaunchConfig_t* how) {
  return cluster_occupancy("largest_cluster", size, kernel, how);
}

cudaError_t cudaMalloc(void** address, size_t size) { return succeed_with(address, ask("allocate", size, "DEVICE")); }
cudaError_t cudaMallocAsync(void** address, size_t size, cudaStream_t) { return cudaMalloc(address, size); }
cudaError_t cudaMallocPitch(void** address, size_t* pitch, size_t width, size_t height) {
  return cudaMalloc(address, (*pitch = (width + 511) / 512 * 512) * height);
}
cudaError_t cudaMallocManaged(void** address, size_t size, unsigned) {
  return succeed_with(address, ask("allocate", size, "MANAGED"));
}
cudaError_t cudaMallocHost(void** address, size_t size) { return succeed_with(address, ask("allocate", size, "PINNED")); }
cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) { return cudaMallocHost(address, size); }
cudaError_t cudaHostRegister(void* address, size_t size, unsigned) { return tell("pin", address, size); }
cudaError_t cudaHostUnregister(void* address) { return tell("unpin", address); }
cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned) { return succeed_with(device, host); }

cudaError_t cudaFree(void* address) { return address ? status_of(ask("free", address)) : cudaSuccess; }
cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }
cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return address ? status_of(ask("free_on_stream", address, stream)) : cudaSuccess;
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  return tell("copy", to, to_pitch, from, from_pitch, width, height, kind, 0, false);
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return tell("copy", to, to_pitch, from, from_pitch, width, height, kind, stream, true);
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  return cudaMemcpy2D(to, size, from, size, size, 1, kind);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, size, from, size, size, 1, kind, stream);
}

cudaError_t cudaMemset2D(void* to, size_t pitch, int byte, size_t width, size_t height) {
  return tell("fill", to, pitch, byte, width, height, 0, false);
}
cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int byte, size_t width, size_t height, cudaStream_t stream) {
  return tell("fill", to, pitch, byte, width, height, stream, true);
}
cudaError_t cudaMemset(void* to, int byte, size_t size) { return cudaMemset2D(to, size, byte, size, 1); }
cudaError_t cudaMemsetAsync(void* to, int byte, size_t size, cudaStream_t stream) {
  return cudaMemset2DAsync(to, size, byte, size, 1, stream);
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return with_variable(symbol, 0, 0, [&](char* start) { return succeed_with(address, start); });
}
cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t offset,
                               cudaMemcpyKind kind) {
  return with_variable(symbol, offset, size, [&](char* to) { return cudaMemcpy(to, from, size, kind); });
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return with_variable(symbol, offset, size, [&](char* to) { return cudaMemcpyAsync(to, from, size, kind, stream); });
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t offset,
                                 cudaMemcpyKind kind) {
  return with_variable(symbol, offset, size, [&](char* from) { return cudaMemcpy(to, from, size, kind); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int) {
  *device = {};
#define FIELD(name) device->name = ask("property", #name);
  FIELD(major) FIELD(minor) FIELD(multiProcessorCount) FIELD(warpSize) FIELD(maxThreadsPerBlock)
  FIELD(maxThreadsDim[0]) FIELD(maxThreadsDim[1]) FIELD(maxThreadsDim[2])
  FIELD(maxGridSize[0]) FIELD(maxGridSize[1]) FIELD(maxGridSize[2])
  FIELD(maxThreadsPerMultiProcessor) FIELD(maxBlocksPerMultiProcessor) FIELD(regsPerBlock)
  FIELD(regsPerMultiprocessor) FIELD(sharedMemPerBlock) FIELD(sharedMemPerBlockOptin)
  FIELD(sharedMemPerMultiprocessor) FIELD(reservedSharedMemPerBlock) FIELD(totalConstMem)
  FIELD(totalGlobalMem) FIELD(l2CacheSize) FIELD(canMapHostMemory) FIELD(concurrentKernels)
  FIELD(cooperativeLaunch) FIELD(managedMemory) FIELD(unifiedAddressing) FIELD(clusterLaunch)
#undef FIELD
  return tell("device_name", device->name);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return succeed_with(value, ask("attribute", attribute));
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInvalidDeviceFunction: return "invalid device function";
    case cudaErrorInvalidSymbol: return "invalid device symbol";
    case cudaErrorInvalidClusterSize: return "invalid cluster size";
    case cudaErrorCooperativeLaunchTooLarge: return "too many blocks in cooperative launch";
    default: return "invalid argument";
  }
}
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

cudaError_t cudaGetDevice(int* device) { return succeed_with(device, 0); }
cudaError_t cudaGetDeviceCount(int* count) { return succeed_with(count, 1); }
cudaError_t cudaRuntimeGetVersion(int* version) { return succeed_with(version, CUDART_VERSION); }
cudaError_t cudaDriverGetVersion(int* version) { return succeed_with(version, CUDART_VERSION); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return succeed_with(stream, ask("create_stream", !(flags & cudaStreamNonBlocking)));
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  for (int* priority : {least, greatest})
    if (priority) *priority = 0;
  return cudaSuccess;
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return tell("wait_for_event", stream, event);
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return tell("synchronize_stream", stream); }
cudaError_t cudaDeviceSynchronize() { return tell("synchronize_device"); }

cudaError_t cudaEventCreate(cudaEvent_t* event) { return succeed_with(event, ask("create_event")); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return tell("record_event", event, stream); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return tell("synchronize_event", event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return tell("destroy_event", event); }
cudaError_t cudaEventElapsedTime(float* time, cudaEvent_t, cudaEvent_t) { return succeed_with(time, 1); }

// A query always finds that the work has finished, which is as good as waiting for it.
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }

#define NOTHING_TO_DO(name, ...) \
  cudaError_t name(__VA_ARGS__) { return cudaSuccess; }
NOTHING_TO_DO(cudaSetDevice, int)
NOTHING_TO_DO(cudaDeviceSetCacheConfig, cudaFuncCache)
NOTHING_TO_DO(cudaFuncSetCacheConfig, const void*, cudaFuncCache)
NOTHING_TO_DO(cudaStreamDestroy, cudaStream_t)

}  // extern "C"
