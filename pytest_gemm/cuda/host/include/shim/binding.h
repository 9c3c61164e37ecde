// Implements the part of pybind11 that defines an extension's functions.
#pragma once

#include <functional>

#include "tensor.h"

namespace pytest_gemm {

inline std::vector<std::function<void()>> functions;

template <class T>
void return_to_python(const T& result) { call("return", result); }

template <class... T>
void return_to_python(const std::tuple<T...>& results) {
  std::apply([](const T&... each) { call("return", each...); }, results);
}

template <class Result, class... Parameter, size_t... index>
void invoke(const std::function<Result(Parameter...)>& function, std::index_sequence<index...>) {
  std::tuple<std::decay_t<Parameter>...> values{call<std::decay_t<Parameter>>("argument", index)...};
  if constexpr (std::is_void_v<Result>) std::apply(function, values);
  else return_to_python(std::apply(function, values));
}

}  // namespace pytest_gemm

namespace pybind11 {

struct arg {
  const char* name;
  std::function<void()> tell_default;

  explicit arg(const char* name) : name(name) {}
  template <class T>
  arg operator=(T value) const {
    arg with_default(name);
    with_default.tell_default = [value] { pytest_gemm::call("default", value); };
    return with_default;
  }
};

inline std::nullopt_t none() { return std::nullopt; }

struct module_ {
  std::string& doc() { return doc_; }

  template <class Function, class... Extra>
  module_& def(const char* name, Function function, const Extra&... extra) {
    add(name, std::function(function));
    (describe(extra), ...);
    return *this;
  }

 private:
  template <class Result, class... Parameter>
  void add(const char* name, std::function<Result(Parameter...)> function) {
    pytest_gemm::call("define", name, pytest_gemm::functions.size(), sizeof...(Parameter));
    pytest_gemm::functions.push_back(
        [function] { pytest_gemm::invoke(function, std::index_sequence_for<Parameter...>{}); });
  }

  void describe(const char*) {}
  void describe(const arg& parameter) {
    pytest_gemm::call("parameter", parameter.name);
    if (parameter.tell_default) parameter.tell_default();
  }

  std::string doc_;
};

using module = module_;

}  // namespace pybind11

namespace py = pybind11;

namespace torch {
template <class Function>
Function wrap_pybind_function(Function function) { return function; }
}  // namespace torch

namespace pytest_gemm {

// Exports a launcher that is named as the target. If it takes no tensor, it is called as C is.
template <class Result, class... Parameter>
void define_if_it_takes_tensors(pybind11::module_& module, Result (*launcher)(Parameter...)) {
  if constexpr ((std::is_same_v<std::decay_t<Parameter>, at::Tensor> || ...))
    module.def("launcher", launcher);
}

}  // namespace pytest_gemm

// This function is linked only if it is used, since it may name functions of other files.
#define PYBIND11_MODULE(name, module) void pytest_gemm_module(pybind11::module_& module)
