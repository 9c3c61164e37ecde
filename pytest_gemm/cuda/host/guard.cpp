// Catches a launcher's exceptions, failed asserts and refused launches, on either device.
#include <cuda_runtime_api.h>

#include <csetjmp>
#include <exception>
#include <string>

#define EXPORTED extern "C" [[gnu::visibility("default")]]

extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream);

namespace {
thread_local std::string refusal;
thread_local std::jmp_buf* start;

// CUDA gives one error code for an empty grid, which has nothing to compute, and for a grid or a
// block that is too large. So the launches are watched, through the linker's --wrap option.
thread_local std::string refused_launch;
thread_local cudaError_t empty_grid_error;

std::string text_of(dim3 size) {
  using std::to_string;
  return "(" + to_string(size.x) + ", " + to_string(size.y) + ", " + to_string(size.z) + ")";
}

cudaError_t watch_launch(cudaError_t error, dim3 grid, dim3 block, size_t shared) {
  if (error == cudaSuccess) return error;
  if (!grid.x || !grid.y || !grid.z) return empty_grid_error = error;
  refused_launch = "CUDA refused a launch with grid " + text_of(grid) + ", block " + text_of(block) +
                   " and " + std::to_string(shared) + " bytes of dynamic shared memory: " +
                   cudaGetErrorString(error);
  return error;
}
}  // namespace

// The real functions are weak, because older toolkits lack some.
#define WATCH_LAUNCHES_BY(name)                                                                   \
  extern "C" [[gnu::weak]] cudaError_t __real_##name(const void*, dim3, dim3, void**, size_t,     \
                                                     cudaStream_t);                               \
  extern "C" cudaError_t __wrap_##name(const void* kernel, dim3 grid, dim3 block, void** values,  \
                                       size_t shared, cudaStream_t stream) {                      \
    const cudaError_t error = __real_##name(kernel, grid, block, values, shared, stream);         \
    return watch_launch(error, grid, block, shared);                                              \
  }
WATCH_LAUNCHES_BY(cudaLaunchKernel)
WATCH_LAUNCHES_BY(__cudaLaunchKernel)

extern "C" decltype(cudaLaunchKernelExC) __real_cudaLaunchKernelExC;

extern "C" cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* kernel,
                                                  void** values) {
  const cudaError_t error = __real_cudaLaunchKernelExC(how, kernel, values);
  return watch_launch(error, how->gridDim, how->blockDim, how->dynamicSmemBytes);
}

void pytest_gemm::guard(void (*call)(void*), void* closure) {
  std::jmp_buf here;
  refusal.clear();
  refused_launch.clear();
  empty_grid_error = cudaSuccess;
  start = &here;
  try {
    if (!setjmp(here)) call(closure);
  } catch (const std::exception& error) {
    refusal = *error.what() ? error.what() : "an exception";
  } catch (...) {
    refusal = "an exception";
  }
  start = nullptr;
}

extern "C" [[noreturn]] void __real___assert_fail(const char*, const char*, unsigned, const char*);

extern "C" void __wrap___assert_fail(const char* claim, const char* file, unsigned line,
                                     const char* function) {
  if (!start) __real___assert_fail(claim, file, line, function);
  refusal = std::string(file) + ":" + std::to_string(line) + ": assertion `" + claim + "` failed";
  std::longjmp(*start, 1);
}

// Returns why the last call or its last launch was refused, or an empty string.
EXPORTED const char* launcher_refusal() {
  const cudaError_t error = cudaGetLastError();
  if (refusal.empty() && error != cudaSuccess) refusal = refused_launch;
  if (refusal.empty() && error != cudaSuccess && error != empty_grid_error)
    refusal = cudaGetErrorString(error);
  return refusal.c_str();
}

EXPORTED bool launcher_is_a_kernel(const void* function) {
  cudaFuncAttributes attributes;
  const bool is_a_kernel = cudaFuncGetAttributes(&attributes, function) == cudaSuccess;
  cudaGetLastError();
  return is_a_kernel;
}

// Does what <<<grid, block, shared>>> does before a kernel is called.
EXPORTED void launcher_configure(const void* kernel, const unsigned* sizes) {
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizes[6]);
  __cudaPushCallConfiguration({sizes[0], sizes[1], sizes[2]}, {sizes[3], sizes[4], sizes[5]},
                              sizes[6], nullptr);
}
