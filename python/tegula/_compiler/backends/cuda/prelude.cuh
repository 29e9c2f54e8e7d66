// What an author's C++ can rely on, and what the statements of each tile.call_extern are made of.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using intptr_t = long;
using uintptr_t = unsigned long;

// TileLang's names.
using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned;
using half_t = __half;
using bfloat16_t = __nv_bfloat16;
using fp8_e4_t = __nv_fp8_e4m3;
using fp8_e5_t = __nv_fp8_e5m2;
using fp8_e8_t = __nv_fp8_e8m0;
#define TL_DEVICE __forceinline__ __device__
#define TL_DEVICE_NOINLINE __noinline__ __device__

#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#endif

// Operands come and go by names that Python replaces when it inlines the PTX.
namespace tegula {

template <int First, int Bytes>
TL_DEVICE void get(void *place) {
  unsigned word;
  asm volatile("mov.b32 %0, TEGULA_INPUT_%1;" : "=r"(word) : "n"(First));
  memcpy(place, &word, Bytes < 4 ? Bytes : 4);
  if constexpr (Bytes > 4)
    get<First + 1, Bytes - 4>(static_cast<char *>(place) + 4);
}

template <int First, int Bytes>
TL_DEVICE void put(const void *place) {
  unsigned word = 0;
  memcpy(&word, place, Bytes < 4 ? Bytes : 4);
  asm volatile("mov.b32 TEGULA_RESULT_%1, %0;" : : "r"(word), "n"(First));
  if constexpr (Bytes > 4)
    put<First + 1, Bytes - 4>(static_cast<const char *>(place) + 4);
}

template <int Number, typename Element>
TL_DEVICE Element *pointer() {
  Element *address;
  asm volatile("mov.b64 %0, TEGULA_POINTER_%1;" : "=l"(address) : "n"(Number));
  return address;
}

template <typename>
constexpr bool kIsVoid = false;
template <>
constexpr bool kIsVoid<void> = true;

/// Kernels often name a dtype for a function that returns nothing.
template <bool NeedsResult, typename Result, typename Call>
TL_DEVICE void keep(Result &result, Call call) {
  if constexpr (NeedsResult) {
    static_assert(!kIsVoid<decltype(call())>, "the kernel uses a result, and the function has none");
    result = static_cast<Result>(call());
  } else {
    call();
    memset(&result, 0, sizeof result);
  }
}

} // namespace tegula
