// The adapter that vectors.py generates uses these to copy arrays to and from std::vector.
#include <algorithm>
#include <type_traits>
#include <vector>

extern "C" {
// If an output vector has the wrong size, this holds that size and the expected one.
__attribute__((visibility("default"))) long pytest_gemm_sizes[2];
}

namespace pytest_gemm {

inline bool has_size(long size, long expected) {
  if (size != expected) pytest_gemm_sizes[0] = size, pytest_gemm_sizes[1] = expected;
  return size == expected;
}

template <class T> struct Array { T* data; long rows, columns, size; };
template <class T> struct Rows { T* data; long rows, columns, size; };

template <class T> auto flat(Array<T> from) {
  return std::vector<std::remove_const_t<T>>(from.data, from.data + from.size);
}

template <class T> auto by_rows(Rows<T> from) {
  std::vector<std::vector<std::remove_const_t<T>>> rows;
  for (long row = 0; row < from.rows; ++row)
    rows.emplace_back(from.data + row * from.columns, from.data + (row + 1) * from.columns);
  return rows;
}

template <class T> void store(const std::vector<T>& from, Array<T> to) {
  if (has_size(from.size(), to.size)) std::copy(from.begin(), from.end(), to.data);
}

template <class T> void store(const std::vector<std::vector<T>>& from, Rows<T> to) {
  if (!has_size(from.size(), to.rows)) return;
  for (long row = 0; row < to.rows; ++row)
    store(from[row], Array<T>{to.data + row * to.columns, 1, to.columns, to.columns});
}

}  // namespace pytest_gemm
