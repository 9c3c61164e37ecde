// A block holds its warps, its shared memory and its barriers. A cluster holds the blocks that run
// together, which are usually just one. A grid holds what all blocks share.
#pragma once

#include "../sanitizer/flags.h"
#include "../sanitizer/global_memory.h"
#include "../sanitizer/shared_memory.h"
#include "warp.h"

namespace emulator {

inline Dim3 unflatten(uint64_t index, Dim3 size) {
  return {unsigned(index % size.x), unsigned(index / size.x % size.y),
          unsigned(index / size.x / size.y)};
}

struct Grid {
  Grid(const Program& program, Launch& launch)
      : program(program), launch(launch), races(launch.benign_races) {
    // The shared variables come first, in the order of their slots, and dynamic memory is the last.
    const std::span regions(launch.regions, launch.region_count);
    shared_variables = regions.first(std::ranges::count(regions, Space::shared, &Region::space));
    for (Region& region : regions.subspan(shared_variables.size()))
      areas.push_back(std::make_unique<GlobalArea>(region, races, launch.lists_accesses));
    for (const uint32_t size : std::span(program.local_sizes, program.local_count))
      local_variables.push_back({std::exchange(local_bytes, local_bytes + size), size});
  }

  unsigned threads_in_a_block() const { return launch.block.x * launch.block.y * launch.block.z; }
  uint64_t blocks() const { return uint64_t(launch.grid.x) * launch.grid.y * launch.grid.z; }

  unsigned blocks_in_a_cluster() const {
    return launch.cluster.x * launch.cluster.y * launch.cluster.z;
  }
  uint64_t clusters() const { return blocks() / blocks_in_a_cluster(); }
  Dim3 size_in_clusters() const {
    const auto [x, y, z] = launch.cluster;
    return {launch.grid.x / x, launch.grid.y / y, launch.grid.z / z};
  }

  // Returns the position of the cluster that is the `turn`th to start, and of one of its blocks.
  Dim3 cluster_position(uint64_t turn) const {
    return unflatten(launch.backward ? clusters() - 1 - turn : turn, size_in_clusters());
  }
  Dim3 block_position(uint64_t turn, unsigned rank) const {
    const Dim3 size = launch.cluster, cluster = cluster_position(turn), at = unflatten(rank, size);
    return {cluster.x * size.x + at.x, cluster.y * size.y + at.y, cluster.z * size.z + at.z};
  }

  struct LocalVariable {
    uint32_t offset, size;
  };

  const Program& program;
  Launch& launch;
  Races races;
  Flags flags;
  std::vector<std::unique_ptr<GlobalArea>> areas;  // An address belongs to the first that holds it.
  std::span<const Region> shared_variables;
  std::vector<LocalVariable> local_variables;
  uint32_t local_bytes = 0;          // for each thread
  bool has_strong_accesses = false;  // to global memory, so its blocks may depend on each other
  bool has_remote_accesses = false;  // A block loads or stores in another block's shared memory.
};

struct Barrier {
  uint32_t expected;  // threads, or 0 for all that have not exited
  uint32_t passed;    // threads that arrived and did not wait
  uint32_t votes, voters;
  Event first;
  VectorClock released;
};

// Counts the polls of the blocks that take turns on one core, since a thread last exited, changed a
// flag or made a plain access to global memory.
struct Idleness {
  uint32_t polls = 0;
  uint32_t stuck_polls = 0;  // in a row, by warps that cannot go on by themselves
  uint32_t epoch = 0;        // how often `polls` has grown large

  void end() { polls = 0; }
};

struct Cluster;

// Once a block has finished, its object is used again for another.
struct Block {
  Block(Grid& grid, Cluster& cluster, unsigned rank, Idleness& idleness, Flags& flags)
      : grid(grid),
        cluster(cluster),
        rank(rank),
        idleness(idleness),
        shared(grid.shared_variables, clock, grid.races, grid.program.is_asynchronous),
        flags(flags),
        warps((grid.threads_in_a_block() + WARP_SIZE - 1) / WARP_SIZE),
        locals(warps.size() * WARP_SIZE * grid.local_bytes),
        rows_(new Row[(warps.size() * grid.program.own_bytes + grid.program.common_bytes) / ROW]) {
    const Launch& launch = grid.launch;
    char* const common = rows_[0].bytes + warps.size() * grid.program.own_bytes;
    const uint64_t bytes = grid.program.constant_bytes;
    memcpy(common, grid.program.constants + (grid.program.is_asynchronous ? rank * bytes : 0),
           bytes);
    const Dim3 clusters = grid.size_in_clusters(), in_cluster = unflatten(rank, launch.cluster);
    const unsigned peers = grid.blocks_in_a_cluster();
    for (unsigned index = 0; index < warps.size(); ++index) {
      Warp& warp = warps[index] = {
          {{rows_[0].bytes + index * grid.program.own_bytes, common - 1}}, this, index};
      EACH_LANE(lane) {
        set_special(warp, Special::tid_x, lane, unflatten(warp.thread(lane), launch.block));
        set_special(warp, Special::ntid_x, lane, launch.block);
        set_special(warp, Special::nctaid_x, lane, launch.grid);
        set_special(warp, Special::nclusterid_x, lane, clusters);
        set_special(warp, Special::cluster_ctaid_x, lane, in_cluster);
        set_special(warp, Special::cluster_nctaid_x, lane, launch.cluster);
        set_special(warp, Special::cluster_ctarank, lane, {rank, peers, peers > 1});
        set_special(warp, Special::laneid, lane,
                    {lane, index, unsigned(grid.shared_variables.back().size)});
        set_special(warp, Special::envreg0, lane,
                    {0, unsigned(launch.grid_barrier >> 32), unsigned(launch.grid_barrier)});
      }
    }
  }

  // Becomes a block of the cluster that is the `turn`th to start.
  void start(uint64_t turn) {
    const Dim3 position = grid.block_position(turn, rank), size = grid.launch.grid,
               cluster_position = grid.cluster_position(turn);
    ++traffic.blocks, ticks = 0, barriers_in_use = 0, has_exited = false;
    clock.start_block((position.z * size.y + position.y) * size.x + position.x, warps.size());
    shared.start_block(grid.has_remote_accesses), memory_barriers.clear();
    if (grid.program.is_asynchronous) {
      pending_results.assign(warps.size() * grid.program.pending_count, {});
      std::ranges::fill(warpgroups, Warpgroup{});
      remote_uses.clear(), maps_in_use.clear(), tensor_memory.reset();
    }
    std::ranges::fill(barriers, Barrier{}), std::ranges::fill(locals, -1);
    for (Warp& warp : warps) {
      warp = {Registers(warp), this, warp.index};
      warp.live =
          FULL_WARP >> std::max<int>((warp.index + 1) * WARP_SIZE - grid.threads_in_a_block(), 0);
      // A register that is never set then gives the same result, whichever block came before.
      memset(warp.own() + SPECIALS * ROW, 0xff, grid.program.lasting_bytes - SPECIALS * ROW);
      EACH_LANE(lane) set_special(warp, Special::ctaid_x, lane, position);
      EACH_LANE(lane) set_special(warp, Special::clusterid_x, lane, cluster_position);
    }
  }

  Grid& grid;
  Cluster& cluster;
  const unsigned rank;
  Idleness& idleness;
  Clock clock;
  SharedMemory shared;
  Flags& flags;  // The blocks of a cluster share them.
  std::vector<Warp> warps;
  std::vector<char> locals;
  Barrier barriers[BARRIERS];
  unsigned barriers_in_use;                                     // a bit for each
  std::unordered_map<uint64_t, MemoryBarrier> memory_barriers;  // by offset
  bool waits_for_another = false, has_exited;
  Event last_exit;
  uint64_t ticks;
  uint64_t last_reads[64] = {};  // of global memory, by a hash of the instruction

  std::vector<PendingResult> pending_results;
  Warpgroup warpgroups[MAX_WARPS / WARPGROUP];
  std::vector<PendingStore> pending_stores;
  StoresInFlight stores_in_flight;
  std::map<uint64_t, MapInUse> maps_in_use;  // by address
  std::vector<Trace> remote_uses;  // the latest by each thread and queue of the other blocks
  std::unique_ptr<TensorMemory> tensor_memory;

  // These cover all the blocks that the object has been.
  Traffic traffic = {};
  Fault unwritten_read = {};
  decltype(Launch::remarks) remarks = {};

 private:
  struct alignas(64) Row {
    char bytes[ROW];
  };

  // Special registers come in threes.
  static void set_special(const Warp& warp, Special first, unsigned lane, Dim3 value) {
    uint32_t* const cells = warp.row(int(first) * ROW) + lane;
    cells[0] = value.x, cells[WARP_SIZE] = value.y, cells[2 * WARP_SIZE] = value.z;
  }

  std::unique_ptr<Row[]> rows_;
};

struct Cluster {
  Cluster(Grid& grid, Idleness& idleness) {
    for (unsigned rank = 0; rank < grid.blocks_in_a_cluster(); ++rank)
      blocks.emplace_back(grid, *this, rank, idleness, flags);
  }

  // Takes on the clusters with these turns. Any that the first does not cancel run after it.
  void assign(uint64_t first, uint64_t end) { next_turn = first, end_turn = end, start_next(); }

  void start_next() {
    flags.clear(), arrived = passed = {};
    for (Block& block : blocks) block.start(next_turn);
    ++next_turn;
  }

  Flags flags;
  std::deque<Block> blocks;
  VectorClock arrived, passed;  // at barrier.cluster
  uint64_t next_turn, end_turn;
};

// Returns the event of the current instruction, in the first of these lanes.
inline Event event_of(const Warp& warp, unsigned lanes, Action action = Action::unknown,
                      Scope scope = Scope::device) {
  return warp.block->clock.event(warp.thread(__builtin_ctz(lanes)), warp.site, action, scope);
}

inline void remark_unless_fenced(const Warp& warp, Remark remark) {
  if (!warp.queues.has_fenced)
    keep_earliest(warp.block->remarks[int(remark)], event_of(warp, warp.mask));
}

[[noreturn]] inline void fail_here(const Warp& warp, FaultCode code, unsigned lanes,
                                   uint64_t address = 0, uint64_t size = 0) {
  fail(code, event_of(warp, lanes), address, size);
}

}  // namespace emulator
