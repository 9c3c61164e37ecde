// Checks accesses to global memory for races, and can undo a launch's writes.
#pragma once

#include <bit>
#include <deque>
#include <mutex>
#include <string_view>

#include "history.h"
#include "races.h"

namespace emulator {

// An operand, an allocation or a __device__ variable. Blocks on several cores use it at once.
class GlobalArea {
 public:
  GlobalArea(Region& region, Races& races, bool records_every_read)
      : region(region), races_(races), records_every_read_(records_every_read) {}

  Region& region;

  bool is_read_only() const {
    return region.space == Space::input || region.space == Space::constant;
  }

  bool overlaps(const Access& access) const {
    return access.begin() < region.begin + region.size + region.overread &&
           access.end() > region.begin;
  }

  bool contains(const Access& access) const {
    const uint64_t overread = reads(access.event.action) ? region.overread : 0;
    if (access.begin() < region.begin || access.end() > region.begin + region.size + overread)
      return false;
    const uint64_t row = region.row + overread;
    if (row >= region.pitch) return true;
    if ((access.begin() - region.begin) % region.pitch + (access.end() - access.begin()) <= row)
      return true;
    bool is_inside = true;
    access.each_repeat([&](uint64_t base, const Event&) {
      EACH_LANE(lane)
        is_inside &=
            (base + access.offsets[lane] - region.begin) % region.pitch + access.size <= row;
    });
    return is_inside;
  }

  [[gnu::always_inline]] void read(const Access& access, const Clock& clock) {
    if (needs_a_record_of_a_read()) record_read(access, clock);
  }

  // In `values`, each lane's bytes follow those of the previous lane.
  template <unsigned size>
  void write(const Access& access, const char* values, const Clock& clock) {
    Cursor cursor(*this, true);
    for (unsigned left = access.mask, lanes; left;
         left &= ~((FULL_WARP >> (WARP_SIZE - lanes)) << __builtin_ctz(left))) {
      const unsigned first = __builtin_ctz(left);
      const uint64_t address = access.base + access.offsets[first];
      const unsigned most =
          std::min<unsigned>(std::countr_one(left >> first), (PAGE - address % PAGE) / size);
      for (lanes = 1;
           lanes < most && access.offsets[first + lanes] == access.offsets[first] + lanes * size;)
        ++lanes;
      if (access.event.action == Action::write &&
          cursor.history_at(address).add_first_write(in_lane(access.event, first), address, size,
                                                     lanes)) {
        memcpy(reinterpret_cast<void*>(address), values + first * size, lanes * size);
        continue;
      }
      for (unsigned lane = first; lane < first + lanes; ++lane)
        store(cursor, in_lane(access.event, lane), access.base + access.offsets[lane], size,
              values + lane * size, clock, false);
    }
  }

  // These three check a run of bytes that a single thread's bulk copy moves.
  void read_run(const Event& event, uint64_t address, uint32_t size, const Clock& clock) {
    if (!needs_a_record_of_a_read() || !counts_a_read()) return;
    Cursor cursor(*this, false);
    for (uint32_t part; size; address += part, size -= part)
      check(cursor, event, address, part = piece_at(address, size), clock, false, false);
  }

  // A store must already be ordered when it is issued, although it is written later.
  [[gnu::noinline]] void announce_run(const Event& event, uint64_t address, uint32_t size,
                                      const char* values, const Clock& clock) {
    Cursor cursor(*this, true);
    for (uint32_t part; size; address += part, values += part, size -= part)
      cursor.history_at(address).peek(
          event, address, part = piece_at(address, size), clock,
          [&](const Event& earlier, uint64_t at, unsigned width) {
            const bool keeps_value = event.action == Action::bulk_store &&
                                     !memcmp(reinterpret_cast<void*>(address), values, part);
            races_.report({FaultCode::race, Omission::none, event, earlier, {}, at, width}, at,
                          clock, keeps_value);
          });
  }

  [[gnu::noinline]] void write_run(const Event& event, uint64_t address, uint32_t size,
                                   const char* values, const Clock& clock) {
    Cursor cursor(*this, true);
    for (uint32_t part; size; address += part, values += part, size -= part) {
      part = piece_at(address, size);
      if (cursor.history_at(address).add_first_write(event, address, part, 1))
        memcpy(reinterpret_cast<void*>(address), values, part);
      else store(cursor, event, address, part, values, clock, false);
    }
  }

  [[gnu::noinline]] void update(const Event& event, uint64_t address, unsigned size,
                                const void* value, const Clock& clock, bool joins_chain) {
    Cursor cursor(*this, true);
    store(cursor, event, address, size, value, clock, joins_chain);
  }

  // Restores the bytes that the launch has written, and forgets its accesses. Other bytes of a page
  // are left alone, since they may be those of an area that lies in this one's padding.
  void undo() {
    for (const Page& page : pages_)
      page.history.each_event([&](const Event& event, uint64_t offset, unsigned size) {
        char* const bytes = reinterpret_cast<char*>(page.begin + offset);
        if (!reads(event.action))
          memcpy(bytes, &page.original[bytes - bytes_of(page).data()], size);
      });
    pages_.clear(), table_.reset();
    state_ = State::records_reads, recorded_reads_ = 0;
  }

  // Returns a hash of the bytes that the launch has written.
  uint64_t digest() const {
    uint64_t sum = 0;
    for (const Page& page : pages_)
      if (!page.original.empty()) {
        const std::span<char> bytes = bytes_of(page);
        sum += std::hash<std::string_view>{}({bytes.data(), bytes.size()}) * (page.begin | 1);
      }
    return sum;
  }

  void list_accesses(std::vector<AccessedRange>& ranges) const {
    for (const Page& page : pages_) {
      size_t open[2] = {SIZE_MAX, SIZE_MAX};  // the latest range of writes, and that of reads
      page.history.each_event([&](const Event& event, uint64_t offset, unsigned size) {
        const uint64_t begin = page.begin + offset;
        size_t& index = open[reads(event.action)];
        if (index != SIZE_MAX && ranges[index].action == event.action &&
            ranges[index].begin <= begin &&
            (ranges[index].end > begin ||
             (ranges[index].end == begin && ranges[index].site == event.site))) {
          ranges[index].end = std::max(ranges[index].end, begin + size);
        } else {
          index = ranges.size();
          ranges.push_back({begin, begin + size, event.site, event.action});
        }
      });
    }
  }

 private:
  static constexpr uint8_t MAX_OTHER_ACCESSES = 8;
  static constexpr unsigned READS_BEFORE_SKIPPING = 512;

  // Memory that is only read cannot race, and recording its reads would take most of the time. So
  // that stops after a while. If the memory is then written, the launch starts again.
  enum class State { records_reads, skips_reads, is_written };

  struct Page {
    Page(uint64_t begin, bool keeps_every_read)
        : begin(begin), history(MAX_OTHER_ACCESSES, keeps_every_read) {}
    uint64_t begin;
    std::mutex lock;
    History history;
    std::vector<char> original;  // its bytes before the first write
  };

  // Holds the lock of one page at a time.
  class Cursor {
   public:
    Cursor(GlobalArea& area, bool writes) : area_(area), writes_(writes) {
      if (writes && area.state_.load(std::memory_order_relaxed) != State::is_written)
        area.start_writing();
    }

    History& history_at(uint64_t address) {
      if (!page_ || address - page_->begin >= PAGE) move_to(address);
      return page_->history;
    }

   private:
    [[gnu::noinline]] void move_to(uint64_t address) {
      lock_ = {};
      page_ = &area_.page_at(address);
      if (area_.races_.is_parallel) lock_ = std::unique_lock(page_->lock);
      if (!writes_ || !page_->original.empty()) return;
      const std::span<char> bytes = area_.bytes_of(*page_);
      page_->original.assign(bytes.begin(), bytes.end());
    }

    GlobalArea& area_;
    bool writes_;
    Page* page_ = nullptr;
    std::unique_lock<std::mutex> lock_;
  };

  std::span<char> bytes_of(const Page& page) const {
    return {reinterpret_cast<char*>(std::max(page.begin, region.begin)),
            reinterpret_cast<char*>(std::min(page.begin + PAGE, region.begin + region.size))};
  }

  Page& page_at(uint64_t address) {
    const uint64_t index = address / PAGE - region.begin / PAGE;
    if (Page** table = std::atomic_ref(table_.pages).load(std::memory_order_acquire))
      if (Page* page = std::atomic_ref(table[index]).load(std::memory_order_acquire)) return *page;
    const std::lock_guard guard(growing_);
    if (!table_.pages) table_.allocate((region.size + region.overread) / PAGE + 2);
    if (!table_.pages[index])
      std::atomic_ref(table_.pages[index]) =
          &pages_.emplace_back(address / PAGE * PAGE, races_.allows_unused_reads);
    return *table_.pages[index];
  }

  [[gnu::cold]] void start_writing() {
    std::atomic_ref(region.was_written) = true;
    if (state_.exchange(State::is_written) != State::skips_reads) return;
    records_every_read_ = true;
    throw Restart{};
  }

  static uint32_t piece_at(uint64_t address, uint32_t size) {
    return std::min<uint32_t>(size, 128 - address % 128);
  }

  [[gnu::always_inline]] bool needs_a_record_of_a_read() {
    if (!std::atomic_ref(region.was_read).load(std::memory_order_relaxed))
      std::atomic_ref(region.was_read) = true;
    return !is_read_only() && state_.load(std::memory_order_relaxed) != State::skips_reads;
  }

  // Returns false if this is the read from which on they are skipped.
  bool counts_a_read() {
    State expected = State::records_reads;
    return records_every_read_ || state_ != expected ||
           ++recorded_reads_ <= READS_BEFORE_SKIPPING ||
           !state_.compare_exchange_strong(expected, State::skips_reads);
  }

  [[gnu::noinline]] void record_read(const Access& access, const Clock& clock) {
    if (!counts_a_read()) return;
    Cursor cursor(*this, false);
    access.each_repeat([&](uint64_t base, const Event& event) {
      EACH_LANE_OF(lane, access.mask)
        check(cursor, in_lane(event, lane), base + access.offsets[lane], access.size, clock, false,
              false);
    });
  }

  [[gnu::always_inline]] void store(Cursor& cursor, const Event& event, uint64_t address,
                                    unsigned size, const void* value, const Clock& clock,
                                    bool joins_chain) {
    void* const bytes = reinterpret_cast<void*>(address);
    cursor.history_at(address);  // This takes the lock before the bytes are compared.
    check(cursor, event, address, size, clock, !memcmp(bytes, value, size), joins_chain);
    memcpy(bytes, value, size);
  }

  [[gnu::always_inline]] void check(Cursor& cursor, const Event& event, uint64_t address,
                                    unsigned size, const Clock& clock, bool keeps_value,
                                    bool joins_chain) {
    const auto report = [&](const Event& earlier, uint64_t at, unsigned width, bool keeps_value) {
      races_.report({FaultCode::race, Omission::none, event, earlier, {}, at, width}, at, clock,
                    keeps_value);
    };
    cursor.history_at(address).check(event, address, size, clock, keeps_value, joins_chain, report);
  }

  // An area may have millions of pages, and calloc touches only the entries that are used.
  struct Table {
    Page** pages = nullptr;
    void allocate(uint64_t count) {
      void* const zeros = calloc(count, sizeof(Page*));
      if (!zeros) throw std::bad_alloc();
      std::atomic_ref{pages} = static_cast<Page**>(zeros);
    }
    void reset() { free(std::exchange(pages, nullptr)); }
    ~Table() { reset(); }
  };

  Races& races_;
  std::atomic<State> state_ = State::records_reads;
  std::atomic<unsigned> recorded_reads_ = 0;
  std::atomic<bool> records_every_read_;
  Table table_;
  std::deque<Page> pages_;
  std::mutex growing_;
};

}  // namespace emulator
