// The runtime's entry points: for Python, for the CUDA headers, and for the compiler's hooks.
// It is one translation unit, so that the hooks inline all they call.
#include "scheduler.h"
#include "tensor_core.h"

namespace emulator {

// Aligned as shared variables are (see translate.py), so that the last of them has a gap too.
[[gnu::used, gnu::retain, gnu::aligned(128 << 10)]] static char after_shared;

unsigned lane() { return current->lane(); }

int synchronize_block(bool predicate, int line) {
  return scheduler.wait_for_block(CALL_SITE, predicate, line);
}

void synchronize_warp(unsigned mask) { scheduler.wait_for_lanes(CALL_SITE, mask, nullptr, &mask); }

struct Exchange {
  uint64_t sent, received;
  unsigned source;
};

static void exchange_values(void* const* lanes) {
  for (unsigned lane = 0; lane < WARP_SIZE; ++lane)
    if (auto* own = static_cast<Exchange*>(lanes[lane])) {
      // What an absent lane sends is undefined, so it is NaN.
      const auto* source = static_cast<Exchange*>(lanes[own->source % WARP_SIZE]);
      own->received = source ? source->sent : ~uint64_t(0);
    }
}

static void exchange_votes(void* const* lanes) {
  uint64_t votes = 0;
  for (unsigned lane = 0; lane < WARP_SIZE; ++lane)
    if (lanes[lane]) votes |= static_cast<Exchange*>(lanes[lane])->sent << lane;
  for (unsigned lane = 0; lane < WARP_SIZE; ++lane)
    if (lanes[lane]) static_cast<Exchange*>(lanes[lane])->received = votes;
}

uint64_t shuffle(unsigned mask, uint64_t bits, unsigned source_lane) {
  Exchange exchange = {bits, 0, source_lane};
  scheduler.wait_for_lanes(CALL_SITE, mask, exchange_values, &exchange);
  return exchange.received;
}

unsigned ballot(unsigned mask, bool predicate) {
  Exchange exchange = {predicate};
  scheduler.wait_for_lanes(CALL_SITE, mask, exchange_votes, &exchange);
  return exchange.received;
}

void announce_atomic(const void* address, size_t size) {
  judge(CALL_SITE, Action::atomic, reinterpret_cast<uint64_t>(address), size, size);
}

void trap() { fail(Problem::trapped, event_at(CALL_SITE)); }

}  // namespace emulator

using namespace emulator;

extern "C" {

[[gnu::visibility("default")]] const void* emulator_image() { return __ehdr_start; }

[[gnu::visibility("default")]] void emulator_run(Launch* record) {
  launch = record;
  scheduler.run_grid();
}

// A failed assert() ends the launch, not the process.
[[noreturn]] void emulator_assert_fail() asm("__wrap___assert_fail");
void emulator_assert_fail() { fail(Problem::trapped, event_at(CALL_SITE)); }

// Kernels are compiled with -fsanitize=thread,alignment and linked with the hooks below in place
// of those libraries. The sized hooks are for types that are aligned to their size.
#define HOOKS_FOR(action)                                                                     \
  SIZED_HOOK(action, 1)                                                                       \
  SIZED_HOOK(action, 2)                                                                       \
  SIZED_HOOK(action, 4)                                                                       \
  SIZED_HOOK(action, 8)                                                                       \
  SIZED_HOOK(action, 16)                                                                      \
  void __tsan_##action##_range(uint64_t address, size_t size) {                               \
    if (is_watched(address) && size != 0) judge(CALL_SITE, Action::action, address, size, 1); \
  }
#define SIZED_HOOK(action, size)                                                      \
  void __tsan_##action##size(uint64_t address) {                                      \
    if (is_watched(address)) judge_quickly<Action::action, size>(CALL_SITE, address); \
  }

HOOKS_FOR(read)
HOOKS_FOR(write)

void __tsan_init() {}

// What the alignment and object-size sanitizers know. Only its first fields are needed.
struct TypeMismatch {
  const char* file;
  uint32_t line, column;
  const void* type;
  uint8_t log_alignment;
};

void __ubsan_handle_type_mismatch_v1(const TypeMismatch* mismatch, uint64_t address) {
  const uint64_t alignment = 1u << mismatch->log_alignment;
  const Event event = event_at(CALL_SITE, Action::unknown);
  const bool is_aligned = address % alignment == 0;  // then it lies outside its object
  if (is_watched(address)) {
    if (!is_aligned) fail(Problem::misaligned, event, address, alignment);
  } else if (current && is_aligned) {  // a GPU keeps most locals in registers, at no address
    fail(Problem::outside_locals, event);
  }
}

}  // extern "C"
