// Holds a warp's registers and program counters, and the table of the machine's operations.
#pragma once

#include <cstring>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "../sanitizer/clock.h"

namespace emulator {

#define EACH_LANE(lane) for (unsigned lane = 0; lane < WARP_SIZE; ++lane)
#define EACH_LANE_OF(lane, mask) \
  for (unsigned rest = (mask), lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

constexpr unsigned BARRIERS = 16;

struct Warp {
  char* registers;
  unsigned index;
  uint32_t pc[WARP_SIZE];
  // These masks have a bit for each lane.
  unsigned live;
  unsigned stalled;  // at an instruction that needs other lanes
  unsigned yielded;  // polling, so that other lanes get their turn
  unsigned blocked, blocked_at[BARRIERS];
  uint32_t votes, voters;  // at its last barrier
  Event arrival;
  uint64_t polled;
};

// This describes the instruction that is being executed.
inline struct {
  Warp* warp;
  char* registers;
  uint32_t here, next, site;
  uint32_t join;    // where other lanes wait to reconverge with the active ones
  unsigned active;  // the lanes at this instruction
  unsigned mask;    // those of them whose guard is true
} now;

inline void run_as(unsigned lane) { running = now.warp->index * WARP_SIZE + lane; }

[[noreturn]] inline void fail_here(FaultCode code, unsigned lanes, uint64_t address = 0,
                                   uint64_t size = 0) {
  run_as(__builtin_ctz(lanes));
  fail(code, event_at(now.site, Action::unknown), address, size);
}

// Makes some of the active lanes diverge, to continue at `pc`.
inline void send(unsigned lanes, uint32_t pc) {
  EACH_LANE(lane) now.warp->pc[lane] = lanes >> lane & 1 ? pc : now.warp->pc[lane];
  now.active &= ~lanes;
  now.join = 0;
}

// Returns whether all of these lanes are here or have exited. If not, the instruction is retried.
inline bool have_converged(unsigned lanes) {
  if (!(lanes & now.warp->live & ~now.active)) return true;
  now.warp->stalled |= now.active;
  send(now.active, now.here);
  return false;
}

inline void yield_lanes() {
  now.warp->yielded |= now.active;
  send(now.active, now.next);
}

// A register is a row of 32 cells, and an operand is its offset. A value narrower than its cell
// lies in the low bits, and a predicate in the lowest.
template <class T>
using Cell = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T = uint32_t>
Cell<T>* row(int32_t operand) {
  return static_cast<Cell<T>*>(__builtin_assume_aligned(now.registers + operand, 64));
}

template <class T>
T from_cell(Cell<T> cell) {
  if constexpr (std::is_floating_point_v<T>) return __builtin_bit_cast(T, cell);
  else return T(cell);
}

template <class T>
Cell<T> to_cell(T value) {
  if constexpr (std::is_floating_point_v<T>) return __builtin_bit_cast(Cell<T>, value);
  else return Cell<T>(value);
}

inline unsigned lanes_where(int32_t predicate) {
  const uint32_t* cells = row(predicate);
  unsigned lanes = 0;
  EACH_LANE(lane) lanes |= (cells[lane] & 1) << lane;
  return lanes;
}

template <class C>
[[gnu::noinline]] void blend(C* __restrict into, const C* __restrict cells, unsigned mask) {
  EACH_LANE(lane) {
    const C chosen = -C(mask >> lane & 1);
    into[lane] = (cells[lane] & chosen) | (into[lane] & ~chosen);
  }
}

// Sets a register to `of(lane)`, which is evaluated for every lane and may read that register.
template <class Of>
[[gnu::always_inline]] inline void assign(int32_t operand, Of of) {
  using T = decltype(of(0u));
  alignas(64) Cell<T> cells[WARP_SIZE];
#pragma GCC unroll 4
  EACH_LANE(lane) cells[lane] = to_cell<T>(of(lane));
  if (now.mask == FULL_WARP) memcpy(row<T>(operand), cells, sizeof cells);
  else blend(row<T>(operand), cells, now.mask);
}

// An operation receives its operands, with the results first. ptx/rules/ writes them.
using Operation = void (*)(int32_t* at);

inline std::vector<Operation> operations;
inline std::string operation_names;  // in the same order, with a space after each

[[gnu::noinline, gnu::cold]] inline void define(const char* name, const char* type, Operation run) {
  operation_names.append(name).append(*type ? "." : "").append(type).append(" ");
  operations.push_back(run);
}

template <class F, class Result, class... Source, size_t... index>
constexpr Operation over_lanes(Result (*)(Source...), std::index_sequence<index...>) {
  return [](int32_t* at) {
    assign(at[0], [... rows = row<Source>(at[index + 1])](unsigned lane) {
      return F{}(from_cell<Source>(rows[lane])...);
    });
  };
}

template <class Result, class... Source>
constexpr auto sources_of(Result (*)(Source...)) {
  return std::index_sequence_for<Source...>{};
}

// Defines an operation by what it does in one lane.
template <class F>
void lanewise(const char* name, const char* type, F function) {
  define(name, type, over_lanes<F>(+function, sources_of(+function)));
}

}  // namespace emulator
