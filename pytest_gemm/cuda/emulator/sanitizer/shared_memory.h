// Holds a block's shared memory, and checks the accesses to it for races.
//
// Two accesses can race only if they share a byte between the same two barriers, and most share
// none. So each access is merely logged, a warp at a time, and marked in a map of the bytes. Only
// when two meet in that map is the log replayed into the exact history. Even that is not needed
// where a warp keeps some memory to itself, and puts __syncwarp between its accesses.
//
// A barrier does not stop the other blocks of a cluster. If they load or store here, every access
// goes to the exact history. Races with asynchronous operations have a history of their own.
#pragma once

#include "asynchronous.h"
#include "chunks.h"
#include "history.h"
#include "races.h"

namespace emulator {

// The accesses that it is given count from its first byte, where the kernel's addresses have slots.
class SharedMemory {
 public:
  SharedMemory(std::span<const Region> variables, const Clock& clock, Races& races,
               bool is_asynchronous)
      : asynchronous(SHARED_BASE + SLOT_MARGIN, races),
        variables_(variables),
        clock_(clock),
        races_(races),
        is_asynchronous_(is_asynchronous) {
    for (const Region& variable : variables)
      size_ = std::max(size_, offset_of(variable) + variable.size);
    bytes_.resize(size_ + SPARE_BYTES), states_.resize(size_ + CELL);
    read_.resize(size_), written_.resize(size_);
    histories_.resize(size_ / PAGE + 1, History(MAX_OTHER_ACCESSES, races.allows_unused_reads));
  }

  static uint64_t offset_of(const Region& variable) { return variable.begin % SLOT - SLOT_MARGIN; }

  // A load may fetch this many bytes at once, and pick its lanes' values from them.
  static constexpr unsigned SPARE_BYTES = 128;
  static constexpr unsigned CELL = AsynchronousHistory::CELL;
  char* bytes() { return bytes_.data(); }
  uint64_t size() const { return size_; }

  AsynchronousHistory asynchronous;

  // Set bits are a NaN in every floating-point dtype, so a use of unwritten memory shows.
  void start_block(bool is_distributed) {
    copies_.clear();
    is_distributed_ = false, after_barrier(), is_distributed_ = is_distributed;
    if (is_asynchronous_) asynchronous.reset(size_ / CELL + 1);
    std::ranges::fill(bytes_, -1), std::ranges::fill(states_, 0);
  }

  void after_barrier() {
    if (is_distributed_) return;
    log_.clear(), owners_.clear(), ranged_ = marked_ = owned_ = 0;
    if (std::exchange(has_history_, false))
      for (History& history : histories_) history.clear();
    if (marked_begin_ >= marked_end_) return;
    uint8_t* const __restrict states = states_.data();
    for (uint64_t at = marked_begin_, end = marked_end_; at < end; ++at)
      states[at] &= INITIALISED | IN_FLIGHT;
    marked_begin_ = UINT64_MAX, marked_end_ = 0;
    read_.clear(), written_.clear();
    for (const Copy& copy : copies_) widen(written_, copy.access);
  }

  // The clock is that of the block which makes the access.
  [[gnu::always_inline]] void read(const Access& access, const Clock& clock) {
    if (is_asynchronous_) asynchronous.add(access, clock);
    if (is_distributed_ || (written_.any(access.begin(), access.end()) && meets_a_write(access) &&
                            !is_private(access)))
      read_exactly(access, clock);
    else log(access);
  }

  // In `values`, each lane's bytes follow those of the previous lane.
  template <unsigned size>
  void write(const Access& access, const char* values, const Clock& clock) {
    if (is_asynchronous_) asynchronous.add(access, clock);
    mark_reads_near(access);
    const bool is_a_copy = access.event.action == Action::copy;
    widen(written_, access);
    bool meets_another =
        mark<size>(access, access.base, WRITTEN | INITIALISED) & (READ | WRITTEN | IN_FLIGHT);
    if (meets_another && is_private(access)) {  // Its own lanes may still meet each other.
      mark_any_size(access, access.base, 0, WRITTEN);
      meets_another = mark_any_size(access, access.base, WRITTEN) & WRITTEN;
    }
    if (meets_another || is_distributed_) {
      EACH_LANE_OF(lane, access.mask)
        write_exactly(in_lane(access.event, lane), access.base + access.offsets[lane], size,
                      values + lane * size, clock, false);
    } else {
      if (!is_a_copy) log(access);
      char* const start = bytes() + access.base;
      each_active_lane(access.mask, [&](unsigned lane) {
        memcpy(start + access.offsets[lane], values + lane * size, size);
      });
    }
    if (is_a_copy) mark<size>(access, access.base, IN_FLIGHT);
  }

  void update(const Event& event, uint64_t offset, unsigned size, const void* value,
              const Clock& clock, bool joins_chain) {
    if (is_asynchronous_) asynchronous.add({event}, offset, size, clock);
    write_exactly(event, offset, size, value, clock, joins_chain);
    written_.mark(offset, offset + size);
    marked_begin_ = std::min(marked_begin_, offset),
    marked_end_ = std::max(marked_end_, offset + size);
    for (unsigned byte = 0; byte < size; ++byte) states_[offset + byte] |= WRITTEN | INITIALISED;
  }

  // An asynchronous operation calls these two for each cell, besides adding it to `asynchronous`.
  [[gnu::always_inline]] void write_asynchronously(const Event& event, uint32_t offset,
                                                   const void* value, unsigned size = CELL) {
    if (!copies_.empty()) check_copies(event, offset, size, clock_);
    for (unsigned byte = 0; byte < size; ++byte) states_[offset + byte] |= INITIALISED;
    memcpy(bytes() + offset, value, size);
  }

  // This sets `unwritten`, unless that is set already, if the cell has not been written.
  [[gnu::always_inline]] const char* read_asynchronously(const Event& event, uint32_t offset,
                                                         Fault& unwritten) {
    if (!copies_.empty()) check_copies(event, offset, CELL, clock_);
    if (!(states_[offset] & states_[offset + CELL - 1] & INITIALISED) &&
        unwritten.code == FaultCode::none) [[unlikely]]
      unwritten = {FaultCode::unwritten, Omission::none, event, {}, {}, address_of(offset), CELL};
    return bytes() + offset;
  }

  // Returns the fault for the first lane that has read unwritten bytes, if any has.
  [[gnu::noinline]] Fault unwritten_read(const Access& access) const {
    Fault fault = {};
    access.each_repeat([&](uint64_t base, const Event& event) {
      EACH_LANE_OF(lane, access.mask)
        if (const uint64_t offset = base + access.offsets[lane];
            fault.code == FaultCode::none &&
            !(states_[offset] & states_[offset + access.size - 1] & INITIALISED))
          fault = {FaultCode::unwritten, Omission::none, in_lane(event, lane), {}, {},
                   address_of(offset),   access.size};
    });
    return fault;
  }

  // The bytes of a cp.async are written at once, but no thread may access them until it has been
  // waited for. It then becomes an ordinary write by the thread that started it.
  struct Copy {
    Access access;               // Its mask has the lanes that are still in flight.
    uint32_t groups[WARP_SIZE];  // how many groups each lane had committed before it
    Access source;               // Its mask is empty if the lanes' sources are not known.
    std::vector<std::pair<uint64_t, uint32_t>> phases;  // of the mbarriers that also complete it
  };

  std::vector<Copy>& copies() { return copies_; }

  // `lanes_of` returns the lanes of a copy that complete now, and may change the event of their
  // write.
  template <class LanesOf>
  void complete_copies(LanesOf lanes_of) {
    for (Copy& copy : copies_) {
      Event event = copy.access.event;
      event.time = clock_.now(), event.action = Action::write;
      if (const unsigned lanes = lanes_of(copy, event) & copy.access.mask)
        complete(copy.access, lanes, event,
                 copy.phases.empty() ? Action::copy : Action::signalled_copy);
    }
    std::erase_if(copies_, [](const Copy& copy) { return !copy.access.mask; });
  }

 private:
  static constexpr uint8_t MAX_OTHER_ACCESSES = 64;
  static constexpr unsigned MAX_LOG_LENGTH = 1 << 14;
  // A byte's state says what has happened to it. READ and WRITTEN last until the next barrier.
  static constexpr uint8_t READ = 1, WRITTEN = 2, IN_FLIGHT = 4, INITIALISED = 8;

  template <class Visit>
  [[gnu::always_inline]] static void each_active_lane(unsigned mask, Visit visit) {
    if (mask == FULL_WARP) {
#pragma GCC unroll 8
      EACH_LANE(lane) visit(lane);
    } else {
      EACH_LANE_OF(lane, mask) visit(lane);
    }
  }

  // Sets and clears bits in the states of an access's bytes, and returns all the bits that they
  // had.
  template <unsigned size>
  uint8_t mark(const Access& access, uint64_t base, uint8_t set, uint8_t cleared = 0) {
    using Word = std::conditional_t<
        size == 1, uint8_t,
        std::conditional_t<size == 2, uint16_t, std::conditional_t<size == 4, uint32_t, uint64_t>>>;
    constexpr Word EACH_BYTE = Word(-1) / 255;
    uint8_t* const start = states_.data() + base;
    uint64_t before = 0;
    each_active_lane(access.mask, [&](unsigned lane) {
      Word* const words = reinterpret_cast<Word*>(start + access.offsets[lane]);
      for (unsigned i = 0; i < size / sizeof(Word); ++i)
        before |= words[i], words[i] = (words[i] & ~(cleared * EACH_BYTE)) | set * EACH_BYTE;
    });
    before |= before >> 32, before |= before >> 16;
    return before | before >> 8;
  }

  [[gnu::noinline]] uint8_t mark_any_size(const Access& access, uint64_t base, uint8_t set,
                                          uint8_t cleared = 0) {
    switch (access.size) {
      case 1: return mark<1>(access, base, set, cleared);
      case 2: return mark<2>(access, base, set, cleared);
      case 4: return mark<4>(access, base, set, cleared);
      case 8: return mark<8>(access, base, set, cleared);
      case 16: return mark<16>(access, base, set, cleared);
      default: return mark<32>(access, base, set, cleared);
    }
  }

  void widen(Bitmap<64>& chunks, const Access& access) {
    access.each_repeat([&](uint64_t base, const Event&) {
      chunks.mark(base + access.lowest, base + access.highest + access.size);
    });
    marked_begin_ = std::min(marked_begin_, access.begin()),
    marked_end_ = std::max(marked_end_, access.end());
  }

  [[gnu::noinline]] bool meets_a_write(const Access& access) {
    bool meets = false;
    access.each_repeat([&](uint64_t base, const Event&) {
      if (written_.any(base + access.lowest, base + access.highest + access.size))
        meets |= mark_any_size(access, base, 0) & (WRITTEN | IN_FLIGHT);
    });
    return meets;
  }

  [[gnu::noinline]] bool is_private(const Access& access) {
    if (has_history_ || !copies_.empty() || is_strong(access.event.action)) return false;
    for (; owned_ < log_.size(); ++owned_)
      log_[owned_].each_repeat([&, &logged = log_[owned_]](uint64_t base, const Event& event) {
        owners_.add(event, base + logged.lowest, base + logged.highest + logged.size);
      });
    return owners_.all_precede(access, clock_.warp_synced(access.event.thread / WARP_SIZE));
  }

  // Reads are marked only when a write needs it: first their ranges, and then perhaps their bytes.
  void mark_reads_near(const Access& write) {
    mark_ranges();
    if (read_.any(write.begin(), write.end())) mark_bytes();
  }

  void mark_ranges() {
    for (; ranged_ < log_.size(); ++ranged_)
      if (reads(log_[ranged_].event.action)) widen(read_, log_[ranged_]);
  }

  [[gnu::noinline]] void mark_bytes() {
    for (; marked_ < log_.size(); ++marked_)
      if (const Access& access = log_[marked_]; reads(access.event.action))
        access.each_repeat([&](uint64_t base, const Event&) { mark_any_size(access, base, READ); });
  }

  void log(const Access& access) {
    if (log_.size() == MAX_LOG_LENGTH) replay();
    log_.push_back(access);
  }

  // Moves the log into the history. An access that was logged races with no earlier one, so it
  // needs no check.
  [[gnu::noinline]] void replay() {
    mark_ranges(), mark_bytes();
    for (const Access& access : log_)
      access.each_repeat([&](uint64_t base, const Event& event) {
        EACH_LANE_OF(lane, access.mask) {
          const uint64_t offset = base + access.offsets[lane];
          histories_[offset / PAGE].record(in_lane(event, lane), offset, access.size, clock_);
        }
      });
    log_.clear(), ranged_ = marked_ = 0, has_history_ = true;
  }

  [[gnu::noinline]] void read_exactly(const Access& access, const Clock& clock) {
    replay();
    widen(read_, access);
    access.each_repeat([&](uint64_t base, const Event& event) {
      mark_any_size(access, base, READ);
      EACH_LANE_OF(lane, access.mask)
        check(in_lane(event, lane), base + access.offsets[lane], access.size, clock, false, false);
    });
  }

  [[gnu::noinline]] void write_exactly(const Event& event, uint64_t offset, unsigned size,
                                       const void* value, const Clock& clock, bool joins_chain) {
    if (!log_.empty() || !has_history_) replay();
    check(event, offset, size, clock, !memcmp(bytes() + offset, value, size), joins_chain);
    memcpy(bytes() + offset, value, size);
  }

  [[gnu::noinline]] void check(const Event& event, uint64_t offset, unsigned size,
                               const Clock& clock, bool keeps_value, bool joins_chain) {
    const auto report = [&](const Event& earlier, uint64_t at, unsigned width, bool keeps_value) {
      if (!keeps_value)
        races_.report({FaultCode::race, Omission::none, event, earlier, {}, address_of(at), width},
                      at, clock, false);
    };
    if (!keeps_value && !copies_.empty()) check_copies(event, offset, size, clock);
    histories_[offset / PAGE].check(event, offset, size, clock, keeps_value, joins_chain, report);
  }

  [[gnu::noinline]] void check_copies(const Event& event, uint64_t offset, unsigned size,
                                      const Clock& clock) {
    for (uint64_t at = offset; at < offset + size; at += 4)  // A copy has at least 4 bytes.
      if (states_[at] & IN_FLIGHT)
        races_.report({FaultCode::missing_wait,
                       Omission::none,
                       event,
                       copy_to(at),
                       {},
                       address_of(at),
                       std::min(size, 4u)},
                      at, clock, false);
  }

  [[gnu::cold]] Event copy_to(uint64_t offset) const {
    for (const Copy& copy : copies_)
      EACH_LANE_OF(lane, copy.access.mask)
        if (offset - copy.access.base - copy.access.offsets[lane] < copy.access.size)
          return in_lane(copy.access.event, lane);
    return {};
  }

  void complete(Access& copy, unsigned lanes, const Event& event, Action kind) {
    Access write = copy;
    write.mask = lanes, write.event = event, copy.mask &= ~lanes;
    widen(written_, write);
    mark_any_size(write, write.base, WRITTEN, IN_FLIGHT);
    log(write);
    write.event.action = kind;
    if (is_asynchronous_) asynchronous.add(write, clock_);
  }

  uint64_t address_of(uint64_t offset) const {
    for (const Region& variable : variables_)
      if (offset - offset_of(variable) < variable.size)
        return variable.begin + offset - offset_of(variable);
    return 0;
  }

  std::span<const Region> variables_;
  const Clock& clock_;
  Races& races_;
  const bool is_asynchronous_;  // The kernel has asynchronous operations other than cp.async.
  bool is_distributed_ = false;
  uint64_t size_ = 0;
  std::vector<char> bytes_;

  std::vector<uint8_t> states_;
  uint64_t marked_begin_ = UINT64_MAX,
           marked_end_ = 0;  // The states outside are as at the last barrier.
  Bitmap<64> read_, written_;
  std::vector<Access> log_;
  Owners owners_;
  size_t ranged_ = 0, marked_ = 0,
         owned_ = 0;  // how much of the log is in `read_`, `states_` and `owners_`
  std::vector<History> histories_;
  bool has_history_ = false;
  std::vector<Copy> copies_;
};

}  // namespace emulator
