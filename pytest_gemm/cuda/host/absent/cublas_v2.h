// Lets a file compile that compares its kernels with cuBLAS, where cuBLAS is not installed.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>

typedef struct cublasContext* cublasHandle_t;
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasPointerMode_t { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT, CUBLAS_GEMM_DFALT = 0, CUBLAS_GEMM_DEFAULT_TENSOR_OP };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH };
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F, CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC, CUBLAS_COMPUTE_32F_FAST_16F,
  CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32I,
};
enum cublasStatus_t {
  CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_ALLOC_FAILED,
  CUBLAS_STATUS_INVALID_VALUE, CUBLAS_STATUS_ARCH_MISMATCH, CUBLAS_STATUS_MAPPING_ERROR,
  CUBLAS_STATUS_EXECUTION_FAILED, CUBLAS_STATUS_INTERNAL_ERROR, CUBLAS_STATUS_NOT_SUPPORTED,
  CUBLAS_STATUS_LICENSE_ERROR,
};

extern "C" {
const char* cublasGetStatusString(cublasStatus_t);
const char* cublasGetStatusName(cublasStatus_t);
cublasStatus_t cublasCreate(...);
cublasStatus_t cublasDestroy(...);
cublasStatus_t cublasSetStream(...);
cublasStatus_t cublasSetMathMode(...);
cublasStatus_t cublasSetPointerMode(...);
cublasStatus_t cublasSetMatrix(...);
cublasStatus_t cublasGetMatrix(...);
cublasStatus_t cublasSetVector(...);
cublasStatus_t cublasGetVector(...);
cublasStatus_t cublasHgemm(...);
cublasStatus_t cublasSgemm(...);
cublasStatus_t cublasDgemm(...);
cublasStatus_t cublasSgemv(...);
cublasStatus_t cublasSgemmEx(...);
cublasStatus_t cublasGemmEx(...);
cublasStatus_t cublasSgemmBatched(...);
cublasStatus_t cublasSgemmStridedBatched(...);
cublasStatus_t cublasHgemmStridedBatched(...);
cublasStatus_t cublasGemmBatchedEx(...);
cublasStatus_t cublasGemmStridedBatchedEx(...);
}
