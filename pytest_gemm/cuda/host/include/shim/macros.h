// Implements torch's macros for checks and for dispatch on a tensor's dtype.
#pragma once

#include "tensor.h"

#define TORCH_CHECK(claim, ...)                                                  \
  if (!(claim)) {                                                                \
    const std::string pytest_gemm_why = c10::str(__VA_ARGS__);                   \
    throw c10::Error(pytest_gemm_why.empty() ? "expected " #claim : pytest_gemm_why); \
  }
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK((a) == (b))
#define AT_ERROR(...) throw c10::Error(c10::str(__VA_ARGS__))

#define C10_CUDA_CHECK(call)                                                            \
  do {                                                                                  \
    const cudaError_t pytest_gemm_error = (call);                                       \
    TORCH_CHECK(pytest_gemm_error == cudaSuccess, cudaGetErrorString(pytest_gemm_error)) \
  } while (0)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

namespace pytest_gemm {

template <c10::ScalarType>
struct TypeOf;
#define X(name, cpp, text) \
  template <>              \
  struct TypeOf<c10::ScalarType::name> { using type = cpp; };
PYTEST_GEMM_DTYPES(X)
#undef X

}  // namespace pytest_gemm

#define AT_DISPATCH_CASE(code, ...)                        \
  case code: {                                             \
    using scalar_t = pytest_gemm::TypeOf<code>::type;      \
    return __VA_ARGS__();                                  \
  }
#define AT_DISPATCH_SWITCH(of, name, ...)                                                 \
  [&] {                                                                                   \
    const c10::ScalarType pytest_gemm_type = c10::TensorOptions(of).dtype();              \
    switch (pytest_gemm_type) {                                                           \
      __VA_ARGS__                                                                         \
      default: AT_ERROR('"', name, "\" not implemented for '", pytest_gemm_type, "'");    \
    }                                                                                     \
  }()
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) \
  AT_DISPATCH_CASE(c10::kDouble, __VA_ARGS__) AT_DISPATCH_CASE(c10::kFloat, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES(of, name, ...) \
  AT_DISPATCH_SWITCH(of, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND(extra, of, name, ...) \
  AT_DISPATCH_SWITCH(of, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(extra, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND2(extra, second, of, name, ...)            \
  AT_DISPATCH_SWITCH(of, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) \
                     AT_DISPATCH_CASE(extra, __VA_ARGS__) AT_DISPATCH_CASE(second, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(of, name, ...) \
  AT_DISPATCH_FLOATING_TYPES_AND(c10::kHalf, of, name, __VA_ARGS__)
