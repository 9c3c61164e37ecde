// Implements the operations that one thread issues to Blackwell's tensor core: tcgen05.mma,
// tcgen05.cp and tcgen05.commit. With `.cta_group::2` they act on both blocks of a pair.
#pragma once

#include "instruction_descriptor.h"
#include "memory_barriers.h"
#include "tensor_memory.h"

namespace emulator {

// The thread's next tcgen05.commit stands for an operation that it issues now.
inline Trace tcgen05_trace(const Warp& warp, unsigned lane, Action action) {
  return {event_of(warp, 1u << lane, action),
          warp.block->clock.completion(Queue::tcgen05_commits, warp.thread(lane),
                                       warp.queues.tcgen05_commits[lane] + 1)};
}

inline Block& block_of_group(const Warp& warp, unsigned lane, unsigned blocks, unsigned index) {
  return block_of_rank(warp, warp.block->rank / blocks * blocks + index,
                       event_of(warp, 1u << lane));
}

class TensorMemoryProduct {
 public:
  // These are the operands of ptx/rules/tcgen05.py.
  struct Form {
    ProductKind kind;
    int32_t blocks, is_a_in_tensor_memory, scales_in_a_line, sums_shift;
    int32_t d, a, b, descriptor, adds, a_scales, b_scales, disabled_lanes;  // These are registers.
  };

  TensorMemoryProduct(Warp& warp, unsigned lane, const Form& form)
      : warp_(warp),
        block_(*warp.block),
        lane_(lane),
        form_(form),
        instruction_{value(form.descriptor), form.kind},
        read_(tcgen05_trace(warp, lane, Action::tcgen05_read)),
        rows_(instruction_.m() / form.blocks),
        n_(instruction_.n()),
        a_type_(instruction_.input(Part::a)),
        b_type_(instruction_.input(Part::b)) {}

  void run() {
    if (!instruction_.is_valid(form_.blocks))
      fail_with(FaultCode::invalid_instruction_descriptor, read_.event, instruction_.bits);
    if (instruction_.is_sparse() || value(form_.disabled_lanes) ||
        (instruction_.is_scaled() && (rows_ == 64 || instruction_.bits >> 31)) ||
        (is_split() && n_ % 16))
      fail(FaultCode::product_not_emulated, read_.event);
    // Dense fp4 has twice as many values along K, which are taken in two steps.
    for (step_ = 0; step_ <= instruction_.is_dense_fp4(); ++step_) {
      for (int index = 0; index < form_.blocks; ++index)
        load(b_, Part::b, block_of_group(warp_, lane_, form_.blocks, index),
             index * n_ / form_.blocks, n_ / form_.blocks);
      if (instruction_.negates()) b_.negate(n_, b_type_.size());
      for (int index = 0; index < form_.blocks; ++index)
        multiply_in(block_of_group(warp_, lane_, form_.blocks, index));
    }
    ++block_.traffic.matrix_multiplies;
  }

 private:
  uint32_t value(int32_t operand) const { return warp_.row(operand)[lane_]; }

  // 128 rows fill a block's lanes. If a pair has 64 rows in each block, the right half of D lies in
  // the upper 64 lanes. A single block puts 64 rows in one half of each warp's lanes.
  bool is_split() const { return rows_ == 64 && form_.blocks == 2; }
  unsigned row_at(unsigned lane) const {
    return rows_ == 128 || is_split() ? lane % rows_ : lane / 32 * 16;
  }
  unsigned halves_at(uint32_t address) const {
    return rows_ == 128 || is_split() ? 0xff : 0x55 << (address >> 20 & 1);
  }

  void load(Panel& panel, Part part, Block& owner, unsigned first, unsigned count) {
    const InputType& type = part == Part::a ? a_type_ : b_type_;
    const auto descriptor = MatrixDescriptor::of_tcgen05(
        warp_.row<uint64_t>(part == Part::a ? form_.a : form_.b)[lane_], read_.event);
    CellReader read(owner, block_, read_, descriptor);
    if (!instruction_.is_dense_fp4())
      return panel.load(std::move(read), descriptor, instruction_.is_transposed(part), type.size(),
                        0, first, count,
                        [&](char* to, const char* from) { type.unpack(to, from); });
    for (unsigned line = 0; line < count; ++line) {
      const char* const packed = read(descriptor.k_major(line, step_));
      for (unsigned half = 0; half < 2; ++half)
        type.unpack(panel.cell(first + line, half), packed + 8 * half);
    }
  }

  // Fills the first 16 lines of `a_` from 16 lanes of tensor memory.
  void load_a_from(Block& owner, unsigned first_lane) {
    const uint32_t column = value(form_.a) & 0xffff;
    TensorMemory& memory =
        access_tensor_memory(owner, block_, read_, 1 << first_lane / 16, column, 8, true);
    for (unsigned line = 0; line < 16; ++line) {
      uint32_t words[8];
      for (unsigned i = 0; i < 8; ++i) words[i] = memory.at(first_lane + line, column + i);
      for (unsigned half = 0; half < 2; ++half) {
        const char* const bytes = reinterpret_cast<const char*>(words);
        char* const cell = a_.cell(line, half);
        if (instruction_.is_dense_fp4()) a_type_.unpack(cell, bytes + 16 * step_ + 8 * half);
        else memcpy(cell, bytes + 16 * half, 16), a_type_.unpack_bytes(cell);
      }
    }
  }

  // Each warp's 32 lanes have their own copy of the scales, with 32 lines in each column.
  void load_scales(Block& owner, Part part, unsigned quarter, unsigned first, unsigned count,
                   float (*scales)[2]) {
    const uint32_t column = value(part == Part::a ? form_.a_scales : form_.b_scales) & 0xffff;
    TensorMemory& memory = access_tensor_memory(owner, block_, read_, 3 << 2 * quarter,
                                                column + first / 32, (count + 31) / 32, true);
    const unsigned halves_in_a_line = instruction_.is_dense_fp4() ? 4 : 2;
    for (unsigned line = first; line < first + count; ++line)
      for (unsigned half = 0; half < 2; ++half) {
        const unsigned byte = instruction_.scale_byte(part) +
                              (2 * step_ + half) * form_.scales_in_a_line / halves_in_a_line;
        const uint32_t code =
            memory.at(32 * quarter + line % 32, column + line / 32) >> byte % 4 * 8 & 0xff;
        scales[line - first][half] = !instruction_.has_ue8m0_scales() ? widen_e4m3(code & 0x7f)
                                     : code == 0xff                   ? NAN
                                     : code                           ? float_of(code << 23)
                                                                      : 0x1p-127f;
      }
  }

  void multiply_in(Block& owner) {
    const uint32_t address = value(form_.d), column = address & 0xffff, columns = n_ >> is_split();
    if (!form_.is_a_in_tensor_memory) load(a_, Part::a, owner, 0, rows_);
    TensorMemory& memory =
        access_tensor_memory(owner, block_, tcgen05_trace(warp_, lane_, Action::tcgen05_write),
                             halves_at(address), column, columns, value(form_.adds) & 1);
    float a_scales[16][2], b_scales[Panel::MAX_LINES][2];
    EACH_LANE_OF(half, halves_at(address)) {
      const unsigned lane = 16 * half;
      if (form_.is_a_in_tensor_memory) load_a_from(owner, lane);
      Fragment a = a_.sixteen_rows(a_type_.element, form_.is_a_in_tensor_memory ? 0 : row_at(lane));
      if (instruction_.is_scaled()) {
        load_scales(owner, Part::a, lane / 32, lane, 16, a_scales), a.scales = a_scales;
        if (lane % 32 == 0) load_scales(owner, Part::b, lane / 32, 0, n_, b_scales);
      }
      // The cells are the registers of a fragment only from a column that 8 divides.
      alignas(64) uint32_t moved[16 * Panel::MAX_LINES];
      const auto exchange = [&] {
        for (unsigned row = 0; column % 8 && row < 16; ++row)
          for (unsigned at = 0; at < columns; ++at)
            std::swap(moved[TensorMemory::index(row, at)], memory.at(lane + row, column + at));
      };
      exchange();
      add_to(column % 8 ? moved : &memory.at(lane, column), columns, a,
             is_split() ? lane / 64 * columns : 0, a.scales ? b_scales : nullptr);
      exchange();
    }
  }

  // `cells` are the registers of 16 rows of D. An f16 sum has a cell of its own there.
  void add_to(uint32_t* cells, int columns, const Fragment& a, unsigned first_of_b,
              const float (*b_scales)[2]) {
    const bool is_f16 = instruction_.sums() == Element::f16, adds = step_ || value(form_.adds) & 1;
    const unsigned count = 16 * columns;
    const float scale = std::ldexp(1.0f, -form_.sums_shift);
    for (unsigned i = 0; adds && form_.sums_shift && i < count; ++i)
      cells[i] =
          is_f16 ? F16::narrow(F16::widen(cells[i]) * scale) : bits_of(float_of(cells[i]) * scale);
    alignas(64) uint32_t pairs[8 * Panel::MAX_LINES];
    const auto low_of = [](unsigned pair) {
      return pair / WARP_SIZE * 2 * WARP_SIZE + pair % WARP_SIZE;
    };
    for (unsigned i = 0; is_f16 && i < count / 2; ++i)
      pairs[i] = (cells[low_of(i)] & 0xffff) | cells[low_of(i) + WARP_SIZE] << 16;
    const Fragment d = {{Part::sums, instruction_.sums(), 16, columns},
                        {{reinterpret_cast<char*>(is_f16 ? pairs : cells)}, FULL_WARP},
                        Panel::SUCCESSIVE_ROWS.data()};
    multiply_rows(block_.grid.launch, d, a, b_, b_type_.element, first_of_b, adds ? &d : nullptr,
                  instruction_.saturates(), b_scales);
    for (unsigned i = 0; is_f16 && i < count / 2; ++i)
      cells[low_of(i)] = pairs[i] & 0xffff, cells[low_of(i) + WARP_SIZE] = pairs[i] >> 16;
  }

  Warp& warp_;
  Block& block_;
  const unsigned lane_;
  const Form& form_;
  const InstructionDescriptor instruction_;
  const Trace read_;
  const unsigned rows_, n_;  // `rows_` are those in each block.
  const InputType a_type_, b_type_;
  unsigned step_;
  Panel a_, b_;
};

// Operands: the number of blocks, the cells in a row, the row that each warp's lanes start with
// (four operands), the address, and the descriptor.
inline void copy_to_tensor_memory(Warp& warp, Operands at) {
  EACH_LANE_OF(lane, warp.mask)
    for (int index = 0; index < at[0]; ++index) {
      Block& owner = block_of_group(warp, lane, at[0], index);
      const Trace trace = tcgen05_trace(warp, lane, Action::tcgen05_read);
      const auto descriptor =
          MatrixDescriptor::of_tcgen05(warp.row<uint64_t>(at[7])[lane], trace.event);
      const uint32_t column = warp.row(at[6])[lane] & 0xffff, cells = at[1];
      TensorMemory& memory =
          access_tensor_memory(owner, *warp.block, tcgen05_trace(warp, lane, Action::tcgen05_write),
                               0xff, column, 4 * cells, false);
      CellReader read(owner, *warp.block, trace, descriptor);
      for (unsigned to = 0; to < TensorMemory::LANES; ++to)
        for (unsigned cell = 0; cell < cells; ++cell) {
          const char* const words = read(descriptor.k_major(at[2 + to / 32] + to % 32, cell));
          for (unsigned i = 0; i < 4; ++i)
            memcpy(&memory.at(to, column + 4 * cell + i), words + 4 * i, 4);
        }
    }
}

// Operands: the mbarrier, and the register that has a bit for each block to signal, or -1.
inline void commit_tcgen05(Warp& warp, Operands at) {
  Clock& clock = warp.block->clock;
  const Lanes addresses(warp, at, warp.mask, 8, Action::unknown);
  EACH_LANE_OF(lane, warp.mask) {
    const uint64_t address = addresses.address(lane), own = rank_of(address);
    const Trace trace = tcgen05_trace(warp, lane, Action::unknown);
    ++warp.queues.tcgen05_commits[lane];
    EACH_LANE_OF(rank, at[ADDRESS] < 0 ? 1u << own : warp.row(at[ADDRESS])[lane] & 0xffff) {
      MemoryBarrier& barrier =
          memory_barrier_at(warp, 1u << lane, address + (rank - own) * RANK_STEP);
      barrier.released.merge(clock.release(warp.index, 1u << lane));
      barrier.released.merge(VectorClock(trace.completion));
      barrier.last_commit = trace.completion;
      barrier.has_remote_arrivals |= trace.event.block != barrier.initialisation.block;
      count_down(*warp.block, barrier, trace.event, 1);
    }
  }
}

inline void define_tcgen05() {
  define("tcgen05.mma", "", [](Warp& warp, Operands at) {
    EACH_LANE_OF(lane, warp.mask)
      TensorMemoryProduct(warp, lane, *reinterpret_cast<const TensorMemoryProduct::Form*>(at))
          .run();
  });
  define("tcgen05.fence", "", [](Warp& warp, Operands) { warp.queues.has_fenced = true; });
  define("tcgen05.cp", "", copy_to_tensor_memory);
  define("tcgen05.commit", "", commit_tcgen05);
}

}  // namespace emulator
