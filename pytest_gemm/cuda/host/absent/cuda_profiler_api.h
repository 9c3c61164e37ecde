// Lets a file compile whose `main` starts the profiler, where that is not installed.
#pragma once

extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();
