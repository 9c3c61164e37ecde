// Launchers that build tensor maps and launch clusters. Their kernels compute a plain product.
#include <cuda.h>
#include <dlfcn.h>

#include <cassert>
#include <cstdlib>
#include <stdexcept>

struct Product {
  const float *a, *b;
  float* c;
  int m, n, k;
};

__device__ void compute(Product p) {
  for (int i = blockIdx.x; i < p.m * p.n; i += gridDim.x) {
    float sum = 0;
    for (int j = 0; j < p.k; ++j) sum += p.a[i / p.n * p.k + j] * p.b[j * p.n + i % p.n];
    p.c[i] = sum;
  }
}

__global__ void multiply(Product p) { compute(p); }

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
#define IN_PAIRS __cluster_dims__(2, 1, 1)
#else
#define IN_PAIRS
#endif
__global__ void IN_PAIRS multiply_in_pairs(Product p) { compute(p); }

using Encode = decltype(&cuTensorMapEncodeTiled);

void* find(const char* name, int way) {
  void* function = nullptr;
  if (way == 1) cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
  if (way == 2) cuGetProcAddress(name, &function, 12000, 0, nullptr);
  if (way == 3) function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
  return function;
}

CUresult map_of_a(Product p, CUtensorMap* map, Encode encode = cuTensorMapEncodeTiled) {
  const cuuint64_t sizes[] = {cuuint64_t(p.k), cuuint64_t(p.m)}, strides[] = {p.k * sizeof(float)};
  const cuuint32_t box[] = {8, 8}, steps[] = {1, 1};
  return encode(map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, (void*)p.a, sizes, strides, box, steps, {}, {}, {}, {});  // encode
}

void finding_the_driver(Product p, int way) {
  CUtensorMap map;
  if (way) assert(find("cuMemCreate", way));  // The emulator lacks it, but it is never called.
  const CUresult result = map_of_a(p, &map, way ? Encode(find("cuTensorMapEncodeTiled", way)) : cuTensorMapEncodeTiled);
  assert(result == CUDA_SUCCESS);
  multiply<<<4, 1>>>(p);
}

void on_a_refusal(Product p, int reaction) {
  CUtensorMap map;
  if (const CUresult result = map_of_a(p, &map)) {
    const char* name;
    cuGetErrorName(result, &name);
    if (reaction == 0) throw std::runtime_error(name);
    if (reaction == 1) return;
    if (reaction == 2) exit(1);
  }
  multiply<<<4, 1>>>(p);
}

void replacing_the_address(Product p, int offset) {
  CUtensorMap map;
  map_of_a(p, &map);
  if (cuTensorMapReplaceAddress(&map, (void*)(p.b + offset)) == CUDA_SUCCESS) multiply<<<4, 1>>>(p);
}

void with_im2col(Product, int) { ((CUresult (*)())find("cuTensorMapEncodeIm2col", 1))(); }

struct ClusterLaunch : cudaLaunchConfig_t {
  cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
  ClusterLaunch(unsigned blocks, unsigned size) : cudaLaunchConfig_t{blocks, 1, 0, nullptr, &attribute, 1} {
    attribute.val.clusterDim = {size, 1, 1};
  }
};

void launch(void (*kernel)(Product), const ClusterLaunch& how, Product p) { cudaLaunchKernelEx(&how, kernel, p); }

void in_clusters(Product p, int size) {
  cudaFuncSetAttribute(multiply, cudaFuncAttributeNonPortableClusterSizeAllowed, 0);
  launch(multiply, ClusterLaunch(96, size), p);
}

void in_large_clusters(Product p, int size) {
  cudaFuncSetAttribute(multiply, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  launch(multiply, ClusterLaunch(96, size), p);
}

void pairs_in_a_grid(Product p, int blocks) { multiply_in_pairs<<<blocks, 1>>>(p); }
void pairs_as_clusters(Product p, int size) { launch(multiply_in_pairs, ClusterLaunch(8, size), p); }

void querying(Product p, int) {
  CUdevice device;
  int can_launch, multiprocessors, clusters, size;
  assert(!cuInit(0) && !cuDeviceGet(&device, 0));
  cuDeviceGetAttribute(&can_launch, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, device);
  cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  ClusterLaunch how(8, 4);
  how.dynamicSmemBytes = 200 << 10;  // One block fits on a multiprocessor.
  cudaFuncSetAttribute(multiply, cudaFuncAttributeMaxDynamicSharedMemorySize, how.dynamicSmemBytes);
  cudaFuncSetAttribute(multiply, cudaFuncAttributeNonPortableClusterSizeAllowed, 0);
  cudaOccupancyMaxActiveClusters(&clusters, multiply, &how);
  cudaOccupancyMaxPotentialClusterSize(&size, multiply, &how);
  assert(can_launch && clusters == multiprocessors / 4 && size == 8);
  assert(cudaOccupancyMaxActiveClusters(&clusters, multiply_in_pairs, &how) == cudaErrorInvalidClusterSize);
  cudaGetLastError();
  launch(multiply, how, p);
}

void any(int which, int form, const float* a, const float* b, float* c, int m, int n, int k) {
  const Product p = {a, b, c, m, n, k};
  switch (which) {
    case 0: return finding_the_driver(p, form);
    case 1: return on_a_refusal(p, form);
    case 2: return replacing_the_address(p, form);
    case 3: return with_im2col(p, form);
    case 4: return in_clusters(p, form);
    case 5: return in_large_clusters(p, form);
    case 6: return pairs_in_a_grid(p, form);
    case 7: return pairs_as_clusters(p, form);
    case 8: return querying(p, form);
  }
}
