// Linked with a launcher on either device.
#include <cuda_runtime_api.h>

#include <csetjmp>
#include <exception>
#include <string>

#define EXPORTED extern "C" [[gnu::visibility("default")]]

extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream);

namespace {
thread_local std::string refusal;
thread_local std::jmp_buf* start;
}  // namespace

void pytest_gemm::guard(void (*call)(void*), void* closure) {
  std::jmp_buf here;
  refusal.clear();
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

// Why the last call was refused, or why its last launch did not start. Empty if all is well.
EXPORTED const char* launcher_refusal() {
  const cudaError_t error = cudaGetLastError();
  if (refusal.empty() && error != cudaSuccess) refusal = cudaGetErrorString(error);
  return refusal.c_str();
}

EXPORTED bool launcher_is_a_kernel(const void* function) {
  cudaFuncAttributes attributes;
  const bool is_one = cudaFuncGetAttributes(&attributes, function) == cudaSuccess;
  cudaGetLastError();
  return is_one;
}

// What <<<grid, block, shared>>> does before a kernel is called.
EXPORTED void launcher_configure(const void* kernel, const unsigned* sizes) {
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizes[6]);
  __cudaPushCallConfiguration({sizes[0], sizes[1], sizes[2]}, {sizes[3], sizes[4], sizes[5]},
                              sizes[6], nullptr);
}
