// Stands in for torch's C++ interface, whose own headers take a minute and need a CUDA build.
// A Tensor here is a handle on a real one, and each of its methods is a call into Python.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <limits>
#include <map>
#include <numeric>

#include "../stand_in/binding.h"
#include "../stand_in/macros.h"
