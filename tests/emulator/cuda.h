// As much of CUDA C++ as the kernels use: one-dimensional grids, whole warps and static shared memory.
#pragma once
#include <math.h>

#include <utility>

#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)

struct alignas(16) float4 { float x, y, z, w; };

inline void __syncthreads(int line = __builtin_LINE()) {
  TSAN(char* barrier = &emulator::barriers[emulator::barrier_phase]; __tsan_release(barrier);)
  emulator::wait(emulator::AT_BARRIER, line);
  TSAN(__tsan_acquire(barrier);)
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
  if (mask != ~0u) emulator::fail("only whole warps can shuffle here", line);
  memcpy(&emulator::fibers[threadIdx.x].offered, &value, sizeof value);
  emulator::wait(emulator::AT_SHUFFLE, line);
  memcpy(&value, &emulator::fibers[threadIdx.x / emulator::WARP * emulator::WARP + lane].published, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, threadIdx.x % emulator::WARP ^ distance, line);
}

inline bool __any_sync(unsigned mask, bool own, int line = __builtin_LINE()) {
  __shfl_sync(mask, (unsigned long long)own, 0, line);
  const emulator::Fiber* const lanes = emulator::fibers + threadIdx.x / emulator::WARP * emulator::WARP;
  for (int lane = 0; lane < emulator::WARP; lane++)
    if (lanes[lane].published) return true;
  return false;
}

inline int atomicAdd(int* address, int value) { return __atomic_fetch_add(address, value, __ATOMIC_RELAXED); }
inline int atomicOr(int* address, int value) { return __atomic_fetch_or(address, value, __ATOMIC_RELAXED); }
template <class T> T __ldg(const T* address) { return *address; }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }

// A volatile result keeps the compiler from fusing these with what follows.
inline float __fmul_rn(float a, float b) { volatile float product = a * b; return product; }
inline double __dmul_rn(double a, double b) { volatile double product = a * b; return product; }
inline float __fadd_rn(float a, float b) { volatile float sum = a + b; return sum; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __saturatef(float x) { return x > 0 ? min(x, 1.f) : 0; }

// A GPU's are up to 2 ulp off, so these are too.
inline float rsqrtf(float x) { return 1.0000002f / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b * 1.0000002f; }

inline int __clz(int x) { return __builtin_clz(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }

inline int __float_as_int(float x) {
  int bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

inline float __int_as_float(int bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// Nibble n of the selector picks byte n of the result from the eight bytes of high:low.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int n = 0; n < 4; n++) result |= (bytes >> 8 * (selector >> 4 * n & 7) & 255) << 8 * n;
  return result;
}

// The two halves of `pair` times the lower, or upper, two of `bytes`.
inline unsigned __dp2a_lo(unsigned pair, unsigned bytes, unsigned sum) {
  return sum + (pair & 0xFFFF) * (bytes & 255) + (pair >> 16) * (bytes >> 8 & 255);
}
inline unsigned __dp2a_hi(unsigned pair, unsigned bytes, unsigned sum) { return __dp2a_lo(pair, bytes >> 16, sum); }

namespace emulator {

template <class... Parameter, size_t... n>
void call(void (*function)(Parameter...), void** values, std::index_sequence<n...>) {
  function(*(Parameter*)values[n]...);
}

template <class... Parameter>
void call(void (*function)(Parameter...), void** values) {
  call(function, values, std::index_sequence_for<Parameter...>{});
}

// The size of each parameter, or minus the size of what it points to; then 0.
template <class T> constexpr int size_code = sizeof(T);
template <class T> constexpr int size_code<T*> = -(int)sizeof(T);

template <class... Parameter>
const int* sizes(void (*)(Parameter...)) {
  static const int codes[] = {size_code<Parameter>..., 0};
  return codes;
}

}  // namespace emulator

#define EXPORT(name)                                                                                     \
  extern "C" const int* sizes_##name() { return emulator::sizes(name); }                                 \
  extern "C" const char* launch_##name(unsigned blocks, unsigned threads, unsigned order, void** values) { \
    return emulator::launch([](void** v) { emulator::call(name, v); }, blocks, threads, order, values);  \
  }
