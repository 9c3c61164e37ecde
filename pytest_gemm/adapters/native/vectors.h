#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <type_traits>
#include <vector>

namespace pytest_gemm {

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

inline void require_size(long size, long wanted) {
  if (size == wanted) return;
  std::fprintf(stderr, "it leaves a vector of %ld elements, where %ld are expected\n", size, wanted);
  std::abort();
}

template <class T> void store(const std::vector<T>& from, Array<T> to) {
  require_size(from.size(), to.size);
  std::copy(from.begin(), from.end(), to.data);
}

template <class T> void store(const std::vector<std::vector<T>>& from, Rows<T> to) {
  require_size(from.size(), to.rows);
  for (long row = 0; row < to.rows; ++row)
    store(from[row], Array<T>{to.data + row * to.columns, 1, to.columns, to.columns});
}

}  // namespace pytest_gemm
