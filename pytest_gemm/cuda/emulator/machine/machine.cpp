// Runs a kernel that ptx/ has lowered, a block at a time and within it a warp at a time. When a
// warp diverges, the lanes with the lowest program counter run first, which makes it reconverge.
#include <sys/mman.h>

#include "barriers.h"
#include "collectives.h"
#include "matrices.h"

namespace emulator {

// ptx_code.py mirrors this struct, and ptx/assembly.py writes the instructions.
struct Program {
  int32_t* code;
  const char* constants;  // the registers that follow the special ones
  uint64_t constant_bytes, register_bytes;
  const uint32_t* local_sizes;
  uint64_t local_count;
};

struct Instruction {
  int32_t operation, length, guard, flip;  // the guard is -1 if there is none
  uint32_t site;
  int32_t operands[];
};

// These special registers come first. Each but the last three has an x, a y and a z.
enum Special { tid = 0, ntid = 3, ctaid = 6, nctaid = 9, laneid = 12, warpid, dynamic_size, SPECIALS };
constexpr unsigned ROW = WARP_SIZE * sizeof(uint32_t);

namespace {

const Program* program;

Instruction& instruction_at(uint32_t pc) { return *reinterpret_cast<Instruction*>(program->code + pc); }

bool choose_lanes(Warp& warp) {
  const unsigned ready = warp.live & ~(warp.blocked | warp.stalled | warp.yielded);
  if (!ready) return false;
  const unsigned present = ready | warp.stalled;
  uint32_t lowest = UINT32_MAX, join = UINT32_MAX;
  unsigned active = 0;
  EACH_LANE(lane) lowest = std::min(lowest, warp.pc[lane] | ((ready >> lane & 1) - 1));
  EACH_LANE(lane) {
    const uint32_t pc = warp.pc[lane] | ((present >> lane & 1) - 1);
    active |= unsigned(pc == lowest) << lane;
    join = std::min(join, pc > lowest ? pc : UINT32_MAX);
  }
  warp.stalled &= ~active;
  now.next = lowest, now.active = active, now.join = join;
  return true;
}

// Runs a warp until all its lanes wait or exit. Returns whether any lane could run.
bool run_warp(Warp& warp) {
  now.warp = &warp, now.registers = warp.registers;
  const Operation* const table = operations.data();
  bool has_run = false;
  for (warp.yielded = 0; choose_lanes(warp); has_run = true) {
    do {
      Instruction& step = instruction_at(now.here = now.next);
      now.next += step.length, now.site = step.site;
      now.mask = step.guard < 0 ? now.active : now.active & (lanes_where(step.guard) ^ step.flip);
      if (now.mask) table[step.operation](step.operands);
    } while (now.next < now.join);
    send(now.active, now.next);
  }
  return has_run;
}

// No lane can run. That is a bug, unless they are at different __syncwarp calls, which may pair up.
void resolve_stall(Warp& warp) {
  now.warp = &warp, now.registers = warp.registers;
  const Instruction& first = instruction_at(warp.pc[__builtin_ctz(warp.stalled)]);
  now.site = first.site;
  bool is_alike = warp.stalled == warp.live;
  EACH_LANE_OF(lane, warp.stalled)
    is_alike &= instruction_at(warp.pc[lane]).operation == first.operation;
  if (!is_alike) fail_here(FaultCode::warp_deadlock, warp.stalled);
  if (operations[first.operation] != synchronize_lanes)
    fail_here(operations[first.operation] == shuffle_lanes ? FaultCode::split_collective
                                                           : FaultCode::divergent_fragment,
              warp.stalled);
  clock.sync_lanes(warp.index, FULL_WARP);
  EACH_LANE_OF(lane, std::exchange(warp.stalled, 0)) warp.pc[lane] += first.length;
}

void set_special(const Warp& warp, int which, unsigned lane, uint3 value) {
  uint32_t* const cells = reinterpret_cast<uint32_t*>(warp.registers + which * ROW) + lane;
  cells[0] = value.x, cells[WARP_SIZE] = value.y, cells[2 * WARP_SIZE] = value.z;
}

void start_block(unsigned threads) {
  ++launch->traffic.blocks;
  clock.start_block();
  memory.start_block();
  shared_memory.after_barrier();
  memory_barriers.clear();
  std::fill(std::begin(barriers), std::end(barriers), Barrier{});
  std::fill(locals.bytes.begin(), locals.bytes.end(), char(0xff));
  for (Warp& warp : warps) {
    warp = {warp.registers, warp.index};
    warp.live = FULL_WARP >> std::max<int>((warp.index + 1) * WARP_SIZE - threads, 0);
    EACH_LANE(lane) set_special(warp, ctaid, lane, blockIdx);
  }
}

void run_block(unsigned threads) {
  start_block(threads);
  const auto first = [](unsigned Warp::*lanes) {
    return std::find_if(warps.begin(), warps.end(), [&](const Warp& warp) { return warp.*lanes; });
  };
  while (first(&Warp::live) != warps.end()) {
    bool has_moved = false;
    for (unsigned turn = 0; turn < warps.size(); ++turn) {
      has_moved |= run_warp(warps[launch->backward ? warps.size() - 1 - turn : turn]);
      for (unsigned id = 1; id < BARRIERS; ++id) has_moved |= open_barrier(id);
    }
    if (open_barrier(0) || has_moved) continue;
    if (first(&Warp::stalled) == warps.end())
      for (const Barrier& barrier : barriers)
        if (barrier.is_in_use) fail(FaultCode::barrier_deadlock, barrier.first);
    resolve_stall(*first(&Warp::stalled));
  }
  for (unsigned thread = 0; thread < threads; ++thread)
    complete_copies(thread, [](const Copy&) { return clock.now(); });
}

void start_launch(unsigned threads) {
  clock.start_launch();
  memory.start_launch();
  shared_memory.start_launch();
  for (auto& own : in_flight) own.copies.clear(), own.groups = 0;

  locals.variables.clear(), locals.each = 0;
  for (unsigned i = 0; i < program->local_count; ++i) {
    locals.variables.push_back({uint32_t(locals.each), program->local_sizes[i]});
    locals.each += program->local_sizes[i];
  }
  locals.bytes.resize(threads * locals.each);

  struct alignas(64) Row {
    char bytes[ROW];
  };
  static std::vector<Row> rows;
  warps.resize((threads + WARP_SIZE - 1) / WARP_SIZE);
  rows.resize(std::max(rows.size(), warps.size() * program->register_bytes / ROW));
  // A register that is never set then gives the same result in every launch.
  memset(rows.data(), 0xff, warps.size() * program->register_bytes);
  uint32_t dynamic_bytes = 0;
  for (const Memory::Area& area : memory.areas())
    if (area.region.space == Space::shared) dynamic_bytes = area.region.size;  // It comes last.
  for (unsigned index = 0; index < warps.size(); ++index) {
    Warp& warp = warps[index] = {rows[index * program->register_bytes / ROW].bytes, index};
    memcpy(warp.registers + SPECIALS * ROW, program->constants, program->constant_bytes);
    EACH_LANE(lane) {
      set_special(warp, tid, lane, unflatten(index * WARP_SIZE + lane, launch->block));
      set_special(warp, ntid, lane, launch->block);
      set_special(warp, nctaid, lane, launch->grid);
      set_special(warp, laneid, lane, {lane, index, dynamic_bytes});
    }
  }
}

void run_grid() {
  const auto [grid, block] = std::pair(launch->grid, launch->block);
  const unsigned threads = block.x * block.y * block.z;
  const uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
  start_launch(threads);
  for (uint64_t i = 0; i < blocks; ++i) {
    blockIdx = unflatten(launch->backward ? blocks - 1 - i : i, grid);
    is_last_block = i + 1 == blocks;
    run_block(threads);
  }
}

void define_control() {
  define("bra", "", [](int32_t* at) {
    if (now.mask == now.active) now.next = at[0];
    else send(now.mask, at[0]);
  });
  define("exit", "", [](int32_t*) {
    now.warp->live &= ~now.mask;
    now.warp->stalled = 0;  // Stalled lanes may have been waiting for these.
    send(now.mask, now.next);
  });
  define("trap", "", [](int32_t*) { fail_here(FaultCode::trapped, now.mask); });
  define("not_emulated", "", [](int32_t* at) { fail_here(FaultCode::not_emulated, now.mask, 0, at[0]); });
  define("yield", "", [](int32_t*) { yield_lanes(); });
  define("time", "", [](int32_t* at) {
    static uint64_t ticks;
    ticks += 64;
    assign(at[0], [](unsigned) { return ticks; });
  });
}

}  // namespace
}  // namespace emulator

using namespace emulator;

extern "C" {

// Python calls this first. It returns the operations' names, and stores where shared memory starts.
[[gnu::visibility("default")]] const char* machine_open(uint64_t* window) {
  if (operations.empty()) {
    define_control();
    define_integers();
    define_floats();
    define_memory();
    define_barriers();
    define_collectives();
    define_matrices();
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* const pages = mmap(nullptr, SHARED_WINDOW + SLOT, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (pages != MAP_FAILED) shared_base = (reinterpret_cast<uint64_t>(pages) + SLOT) / SLOT * SLOT;
  }
  *window = shared_base;
  return operation_names.c_str();
}

[[gnu::visibility("default")]] void machine_run(const Program* code, Launch* record) {
  program = code, launch = record;
  std::fenv_t host;
  std::fegetenv(&host);
  std::fesetenv(FE_DFL_ENV);  // the host may flush subnormals
  try {
    run_grid();
  } catch (const LaunchAborted&) {
    pending_write_race = {};
  } catch (const std::bad_alloc&) {
    launch->fault.code = FaultCode::out_of_memory;
  }
  std::fesetenv(&host);
  memory.end_launch();
}

}  // extern "C"
