// The running thread, which is a fiber.
#pragma once

#include "../watcher/clock.h"
#include "fiber.h"

uint3 threadIdx;
dim3 blockDim, gridDim;

extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];  // where this library is loaded

// The instruction that called the enclosing function.
#define CALL_SITE uint32_t(static_cast<const char*>(__builtin_return_address(0)) - __ehdr_start - 1)

namespace emulator {

// Does a warp-wide operation once all its lanes have come. Absent lanes' entries are null.
using Collective = void (*)(void* const* lanes);

struct Thread {
  uint3 index;
  uint16_t id;
  char* stack;
  void* context;  // null until it first waits
  // What it waits for.
  uint32_t site;
  unsigned mask;
  Collective collective;
  void* contribution;

  unsigned warp() const { return id / WARP_SIZE; }
  unsigned lane() const { return id % WARP_SIZE; }
};

inline Thread* current;  // null outside a launch
inline void* host_context;

void abandon() {
  void* abandoned;
  emulator_switch(&abandoned, host_context);
  __builtin_unreachable();
}

}  // namespace emulator
