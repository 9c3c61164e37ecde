// Holds a warp's registers and program counters, and the table of the machine's operations.
#pragma once

#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "asynchronous_state.h"
#include "vectors.h"

namespace emulator {

constexpr unsigned BARRIERS = 16, ROW = WARP_SIZE * sizeof(uint32_t);

// ptx/assembly.py writes these. An operation receives the operands, with its results first.
struct Instruction {
  int32_t operation, length, guard, flip;  // the guard is -1 if there is none
  uint32_t site;
  int32_t operands[];
};
using Operands = const int32_t*;

inline const Instruction& instruction_at(const int32_t* code, uint32_t pc) {
  return *reinterpret_cast<const Instruction*>(code + pc);
}

// A register is a row of 32 cells, and an operand is its offset. A value narrower than its cell
// lies in the low bits, and a predicate in the lowest. An odd operand is a register that all the
// block's warps have in common: a constant, or a value that is dead whenever another warp runs.
template <class T>
using Cell = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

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

template <class C>
[[gnu::noinline]] void blend(C* __restrict into, const C* __restrict cells, unsigned mask) {
  EACH_LANE(lane) {
    const C chosen = -C(mask >> lane & 1);
    into[lane] = (cells[lane] & chosen) | (into[lane] & ~chosen);
  }
}

struct Registers {
  char* bases[2];  // where the warp's own registers start, and one byte before the common ones
  unsigned mask;   // the lanes that execute the current instruction: those whose guard is true

  char* own() const { return bases[0]; }

  template <class T = uint32_t>
  Cell<T>* row(int32_t operand) const {
    return static_cast<Cell<T>*>(__builtin_assume_aligned(bases[operand & 1] + operand, 64));
  }

  unsigned lanes_where(int32_t predicate) const { return lowest_bits(row(predicate)); }

  // Sets a register to `of(lane)`, which is evaluated for every lane and may read that register.
  template <class Of>
  [[gnu::always_inline]] void assign(int32_t operand, Of of) const {
    using T = decltype(of(0u));
    alignas(64) Cell<T> cells[WARP_SIZE];
#pragma GCC unroll 4
    EACH_LANE(lane) cells[lane] = to_cell<T>(of(lane));
    Cell<T>* const into = row<T>(operand);
    if (mask == FULL_WARP) memcpy(into, cells, sizeof cells);
    else blend(into, cells, mask);
  }
};

// Follows a warp that keeps polling, to see whether its registers go round in a cycle.
struct PollWatch {
  uint32_t epoch, polls;
  uint64_t saved_hash;
  bool is_cycling;
};

struct Block;

struct Warp : Registers {
  Block* block;
  unsigned index;

  // These describe the instruction that is being executed.
  uint32_t here, next, site;
  uint32_t join;    // where other lanes wait to reconverge with the active ones
  unsigned active;  // the lanes at this instruction

  // These masks have a bit for each lane.
  unsigned live;
  unsigned stalled;  // at an instruction that needs other lanes
  unsigned yielded;  // polling, so that other lanes get their turn
  unsigned blocked, blocked_at[BARRIERS];

  uint32_t pc[WARP_SIZE];
  uint32_t copy_groups[WARP_SIZE];  // how many groups of cp.async each lane has committed
  uint32_t votes, voters;           // at its last barrier
  Event arrival;
  uint64_t polled[8];  // the address of the last strong read, by a hash of its instruction
  uint32_t strong_reads, backward_branches;
  PollWatch watch;
  WarpQueues queues;

  unsigned hash_of_instruction(int bits) const { return here * 0x9e3779b1 >> (32 - bits); }
  unsigned thread(unsigned lane) const { return index * WARP_SIZE + lane; }

  // Makes some of the active lanes diverge, to continue at `target`.
  void send(unsigned lanes, uint32_t target) {
    EACH_LANE(lane) pc[lane] = lanes >> lane & 1 ? target : pc[lane];
    active &= ~lanes;
    join = 0;
  }

  // Makes these lanes wait for others. Their instruction is retried when another lane arrives at
  // it.
  void stall(unsigned lanes) {
    stalled |= lanes;
    send(lanes, here);
  }

  void yield() {
    yielded |= active;
    send(active, next);
  }

  // Lets the other warps run. Unlike `yield`, this keeps the other lanes from running ahead.
  void end_turn() { yield(), yielded = live; }
};

using Operation = void (*)(Warp& warp, Operands at);

inline std::vector<Operation> operations;
// The names are in the same order, with a space after each. That of a lanewise one starts with `*`.
inline std::string operation_names;

[[gnu::noinline, gnu::cold]] inline void define(const char* name, const char* type, Operation run,
                                                bool is_lanewise = false) {
  operation_names.append(is_lanewise ? "*" : "")
      .append(name)
      .append(*type ? "." : "")
      .append(type)
      .append(" ");
  operations.push_back(run);
}

// One instruction may hold the operands of several such operations in a row.
template <class F, class Result, class... Source, size_t... index>
constexpr Operation over_lanes(Result (*)(Source...), std::index_sequence<index...>) {
  return [](Warp& warp, Operands at) {
    const Instruction& instruction = reinterpret_cast<const Instruction*>(at)[-1];
    const Operands end = &instruction.operation + instruction.length;
    const Registers registers =
        warp;  // A copy is known not to change, so it stays in the CPU's registers.
    do {
      registers.assign(at[0], [... rows = registers.row<Source>(at[index + 1])](unsigned lane) {
        return F{}(from_cell<Source>(rows[lane])...);
      });
    } while ((at += 1 + sizeof...(Source)) < end);
  };
}

template <class Result, class... Source>
constexpr auto sources_of(Result (*)(Source...)) {
  return std::index_sequence_for<Source...>{};
}

// Defines an operation by what it does in one lane.
template <class F>
void lanewise(const char* name, const char* type, F function) {
  define(name, type, over_lanes<F>(+function, sources_of(+function)), true);
}

}  // namespace emulator
