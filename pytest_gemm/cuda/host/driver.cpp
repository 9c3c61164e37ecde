// This shim replaces CUDA's driver library under emulation. A launcher may link to its functions,
// ask the runtime or the driver for them by name, or open libcuda.so itself.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <array>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "requests.h"

extern "C" int launcher_abandon(const char* missing_function);

namespace {

char the_driver;  // Its address is the handle of the library, and of the only context.

template <class T, class Value>
CUresult reply_with(T* place, Value value) {
  if (!place) return CUDA_ERROR_INVALID_VALUE;
  *place = (T)value;
  return CUDA_SUCCESS;
}

struct ErrorText {
  const char *name, *description;
};

ErrorText text_of(CUresult error) {
  switch (error) {
    case CUDA_SUCCESS: return {"CUDA_SUCCESS", "no error"};
    case CUDA_ERROR_INVALID_VALUE: return {"CUDA_ERROR_INVALID_VALUE", "invalid argument"};
    case CUDA_ERROR_INVALID_DEVICE: return {"CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"};
    case CUDA_ERROR_NOT_SUPPORTED: return {"CUDA_ERROR_NOT_SUPPORTED", "operation not supported"};
    default: return {"CUDA_ERROR_UNKNOWN", "unknown error"};
  }
}

void* driver_function(const std::string& name);

}  // namespace

extern "C" {

CUresult cuGetErrorName(CUresult error, const char** name) { return reply_with(name, text_of(error).name); }
CUresult cuGetErrorString(CUresult error, const char** text) { return reply_with(text, text_of(error).description); }

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return reply_with(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int* count) { return reply_with(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return ordinal ? CUDA_ERROR_INVALID_DEVICE : reply_with(device, 0); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return reply_with(bytes, ask("property", "totalGlobalMem")); }

// The driver numbers the attributes as the runtime does.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  return reply_with(value, ask("attribute", attribute));
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  if (!name || size <= 0) return CUDA_ERROR_INVALID_VALUE;
  char whole[sizeof(cudaDeviceProp::name)] = {};
  ask("device_name", whole);
  std::strncpy(name, whole, size)[size - 1] = 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return reply_with(context, &the_driver); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return reply_with(context, &the_driver); }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) { return reply_with(device, 0); }
CUresult cuCtxSynchronize() { return CUresult(cudaDeviceSynchronize()); }

#if CUDA_VERSION >= 12000

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return CUresult(ask("encode_tiled", map, type, rank, address, sizes, strides, box, steps, interleave, swizzle,
                      promotion, fill));
}

CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void* address) {
  return CUresult(ask("replace_address", map, address));
}

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult* status) {
  reply_with(status, CU_GET_PROC_ADDRESS_SUCCESS);
  return reply_with(function, driver_function(name));
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                                    cudaDriverEntryPointQueryResult* status) {
  reply_with(status, cudaDriverEntryPointSuccess);
  return cudaError_t(reply_with(function, driver_function(name)));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPoint(name, function, flags, status);
}

#endif

// The linker's --wrap option sends the launcher's calls of these three functions here.
decltype(dlopen) __real_dlopen;
decltype(dlsym) __real_dlsym;
decltype(dlclose) __real_dlclose;

void* __wrap_dlopen(const char* file, int mode) {
  return file && std::strstr(file, "libcuda.so") ? &the_driver : __real_dlopen(file, mode);
}
void* __wrap_dlsym(void* library, const char* name) {
  return library == &the_driver ? driver_function(name) : __real_dlsym(library, name);
}
int __wrap_dlclose(void* library) { return library == &the_driver ? 0 : __real_dlclose(library); }

}  // extern "C"

namespace {

// A launcher may look up many functions and call few. So one that this file lacks is found too, as
// a stub that reports its name when it is called.
constexpr size_t stub_count = 64;

std::vector<std::string>& stub_names() {
  static auto* names = new std::vector<std::string>;
  return *names;
}

template <size_t... index>
std::array<int (*)(), stub_count> make_stubs(std::index_sequence<index...>) {
  return {[] { return launcher_abandon(stub_names()[index].c_str()); }...};
}

void* new_stub(const std::string& name) {
  if (stub_names().size() == stub_count)
    return (void*)+[] { return launcher_abandon("a driver function that was looked up by name"); };
  stub_names().push_back(name);
  return (void*)make_stubs(std::make_index_sequence<stub_count>())[stub_names().size() - 1];
}

void* driver_function(const std::string& name) {
#define NAMED(function) {#function, (void*)function},
  static auto* functions = new std::map<std::string, void*>{
      NAMED(cuGetErrorName) NAMED(cuGetErrorString) NAMED(cuInit) NAMED(cuDriverGetVersion)
      NAMED(cuDeviceGetCount) NAMED(cuDeviceGet) NAMED(cuDeviceTotalMem) NAMED(cuDeviceGetAttribute)
      NAMED(cuDeviceGetName) NAMED(cuDevicePrimaryCtxRetain) NAMED(cuDevicePrimaryCtxRelease)
      NAMED(cuCtxGetCurrent) NAMED(cuCtxSetCurrent) NAMED(cuCtxGetDevice) NAMED(cuCtxSynchronize)
#if CUDA_VERSION >= 12000
      NAMED(cuTensorMapEncodeTiled) NAMED(cuTensorMapReplaceAddress) NAMED(cuGetProcAddress)
#endif
  };
#undef NAMED
  void*& function = (*functions)[name.substr(0, name.find("_v"))];  // A symbol may end in a version.
  return function ? function : function = new_stub(name);
}

}  // namespace
