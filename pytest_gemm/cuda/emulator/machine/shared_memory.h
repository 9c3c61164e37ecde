// Makes the race detector fast on shared memory. Most reads are of data that nobody has written
// since the last barrier, so they cannot complete a race. Such reads are logged a warp at a time,
// and are replayed into the shadow memory only if a write comes near them before the next barrier.
#pragma once

#include "../sanitizer/memory.h"
#include "warp.h"

namespace emulator {

// Each shared variable lies in a slot of its own, so an overrun hits no other. The first
// regions of a launch are these slots' variables. ptx/addresses.py has the same constants.
constexpr uint64_t SLOT = 1 << 20, SHARED_WINDOW = 256 * SLOT;
inline uint64_t shared_base;

inline bool is_shared(uint64_t address) { return address - shared_base < SHARED_WINDOW; }

// This bitmap has a bit for each 128 bytes of a variable.
class Chunks {
 public:
  static constexpr unsigned BYTES = 128;

  explicit Chunks(uint64_t size) : words_(size / BYTES / 64 + 1) {}
  void clear() { std::fill(words_.begin(), words_.end(), 0); }
  void unmark(uint32_t at) { words_[at / BYTES / 64] &= ~(1ull << at / BYTES % 64); }

  void mark(uint32_t first, uint32_t last) {
    visit(first, last, [](uint64_t& word, uint64_t bits) { word |= bits; });
  }

  bool any(uint32_t first, uint32_t last) {
    uint64_t found = 0;
    visit(first, last, [&](uint64_t word, uint64_t bits) { found |= word & bits; });
    return found;
  }

 private:
  template <class Visit>
  void visit(uint32_t first, uint32_t last, Visit visit) {
    first /= BYTES, last /= BYTES;
    uint64_t bits = ~0ull << first % 64;
    for (uint32_t word = first / 64; word < last / 64; ++word, bits = ~0ull) visit(words_[word], bits);
    visit(words_[last / 64], bits & ~0ull >> (63 - last % 64));
  }

  std::vector<uint64_t> words_;
};

class SharedMemory {
 public:
  void start_launch() {
    variables_.clear();
    for (const Memory::Area& area : memory.areas())
      if (area.region.space == Space::shared) variables_.emplace_back(area.region.size);
  }

  void after_barrier() {
    forget_reads();
    for (Variable& variable : variables_) variable.written.clear();
  }

  // Logs a warp's read from `first` to `last`, if it cannot be the second half of a race.
  bool log_read(unsigned slot, const uint32_t* offsets, uint32_t first, uint32_t last,
                unsigned mask, unsigned size) {
    Variable& variable = variables_[slot];
    if (variable.written.any(first, last) || variable.in_flight.any(first, last)) return false;
    if (logged_ == MAX_LOG_LENGTH) replay();
    variable.read.mark(first, last);
    Read& read = log_[logged_++];
    read.time = clock.now(), read.site = now.site, read.mask = mask;
    read.slot = slot, read.warp = now.warp->index, read.size = size;
    memcpy(read.offsets, offsets, sizeof read.offsets);
    return true;
  }

  void before_write(uint64_t address) {
    const auto [variable, at] = find(address);
    if (!variable) return;  // The sanitizer will report this write.
    if (variable->read.any(at, at)) replay();
    variable->written.mark(at, at);
  }

  void copy_starts(uint64_t address) {
    const auto [variable, at] = find(address);
    ++variable->copies[at / Chunks::BYTES];
    variable->in_flight.mark(at, at);
  }

  void copy_completes(Event event, uint64_t address, unsigned size) {
    const auto [variable, at] = find(address);
    if (--variable->copies[at / Chunks::BYTES] == 0) variable->in_flight.unmark(at);
    variable->written.mark(at, at);
    memory.areas()[variable - variables_.data()].shadow.complete_copy(event, address, size);
  }

 private:
  static constexpr unsigned MAX_LOG_LENGTH = 1 << 15;

  struct Variable {
    explicit Variable(uint64_t size)
        : read(size), written(size), in_flight(size), copies(size / Chunks::BYTES + 1) {}
    Chunks read, written, in_flight;
    std::vector<uint32_t> copies;
  };

  struct Read {
    uint32_t offsets[WARP_SIZE], time, site, mask;
    uint8_t slot, warp, size;
  };

  std::pair<Variable*, uint32_t> find(uint64_t address) {
    const uint64_t slot = (address - shared_base) / SLOT;
    if (slot >= variables_.size()) return {};
    const Region& region = memory.areas()[slot].region;
    if (address - region.begin >= region.size) return {};
    return {&variables_[slot], address - region.begin};
  }

  [[gnu::noinline]] void replay() {
    const uint16_t interrupted = running;
    for (const Read* read = log_; read != log_ + logged_; ++read) {
      Memory::Area& area = memory.areas()[read->slot];
      EACH_LANE_OF(lane, read->mask) {
        running = read->warp * WARP_SIZE + lane;
        const Event event = {read->time, read->site, running, Action::read};
        area.shadow.record_unchecked(event, area.region.begin + read->offsets[lane], read->size);
      }
    }
    running = interrupted;
    forget_reads();
  }

  void forget_reads() {
    logged_ = 0;
    for (Variable& variable : variables_) variable.read.clear();
  }

  std::vector<Variable> variables_;
  Read log_[MAX_LOG_LENGTH];
  unsigned logged_;
};

inline SharedMemory shared_memory;

}  // namespace emulator
