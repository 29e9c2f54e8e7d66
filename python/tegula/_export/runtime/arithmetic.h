// Failures, and the arithmetic of sizes.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-function"

// A thread's first failure in a call stands, and no call of the driver follows it.
static _Thread_local struct {
  CUresult status;
  char message[1024];
  bool is_saturated;
} failure;

static void forget_failure(void) {
  failure.status = CUDA_SUCCESS;
  failure.message[0] = '\0';
}

__attribute__((format(printf, 2, 3))) static void fail(CUresult status, const char *format, ...) {
  if (failure.status)
    return;
  failure.status = status;
  va_list values;
  va_start(values, format);
  vsnprintf(failure.message, sizeof failure.message, format, values);
  va_end(values);
}

static bool succeeds(CUresult status, const char *function) {
  const char *name = "an unknown error";
  if (status) {
    const char *known = NULL;
    if (!cuGetErrorName(status, &known))
      name = known;
    fail(status, "%s reported %s", function, name);
  }
  return !status;
}

#define REFUSE(...) fail(CUDA_ERROR_INVALID_VALUE, __VA_ARGS__)
#define DRIVER(function, ...) (!failure.status && succeeds(function(__VA_ARGS__), #function))

// Holds any argument, and any product of two sizes. Results stop at FAR, and so never wrap.
__extension__ typedef __int128 Wide;
#define FAR ((Wide)1 << 80)

static Wide saturated(bool is_negative) {
  failure.is_saturated = true;
  return is_negative ? -FAR : FAR;
}
static Wide clamped(Wide a) { return -FAR <= a && a <= FAR ? a : saturated(a < 0); }

static Wide op_add(Wide a, Wide b) { return clamped(a + b); }
static Wide op_sub(Wide a, Wide b) { return clamped(a - b); }
static Wide op_neg(Wide a) { return -a; }
static Wide op_abs(Wide a) { return a < 0 ? -a : a; }
static Wide op_mul(Wide a, Wide b) {
  bool is_small = op_abs(a) <= INT64_MAX && op_abs(b) <= INT64_MAX;
  return is_small || !b || op_abs(a) <= FAR / op_abs(b) ? clamped(a * b)
                                                        : saturated((a < 0) != (b < 0));
}
// As in the kernel, division rounds down, and a divisor of zero counts as one.
static Wide op_floordiv(Wide a, Wide b) { return !b ? a : a / b - (a % b && (a < 0) != (b < 0)); }
static Wide op_ceildiv(Wide a, Wide b) { return -op_floordiv(-a, b); }
static Wide op_mod(Wide a, Wide b) { return !b ? 0 : a - op_floordiv(a, b) * b; }
static Wide op_min(Wide a, Wide b) { return a < b ? a : b; }
static Wide op_max(Wide a, Wide b) { return a > b ? a : b; }
static Wide op_shl(Wide a, Wide b) {
  return b < 0 ? saturated(false) : op_mul(a, (Wide)1 << op_min(b, 81));
}
static Wide op_shr(Wide a, Wide b) { return b < 0 ? saturated(false) : a >> op_min(b, 81); }
static Wide op_and(Wide a, Wide b) { return a & b; }
static Wide op_or(Wide a, Wide b) { return a | b; }
static Wide op_xor(Wide a, Wide b) { return a ^ b; }
static Wide op_eq(Wide a, Wide b) { return a == b; }
static Wide op_ne(Wide a, Wide b) { return a != b; }
static Wide op_lt(Wide a, Wide b) { return a < b; }
static Wide op_le(Wide a, Wide b) { return a <= b; }
static Wide op_gt(Wide a, Wide b) { return a > b; }
static Wide op_ge(Wide a, Wide b) { return a >= b; }
static Wide op_select(Wide condition, Wide a, Wide b) { return condition ? a : b; }
static Wide op_convert(Wide a) { return a; }

static Wide within(Wide value, Wide low, Wide high, const char *message) {
  if (low <= value && value <= high)
    return value;
  REFUSE("%s", message);
  return 0;
}

static Wide bits_of(const void *scalar, size_t bytes) {
  uint64_t bits = 0;
  memcpy(&bits, scalar, bytes);
  return bits;
}

// The values that a formula takes over all of a kernel's indices. Both ends are included.
typedef struct {
  Wide low, high;
} Interval;
typedef Wide (*Operation)(Wide, Wide);

static Interval point(Wide a) { return (Interval){a, a}; }
static Interval anything(void) { return (Interval){-FAR, FAR}; }
static bool is_point(Interval a) { return a.low == a.high; }
static bool lies_in(Interval a, Wide low, Wide high) { return low <= a.low && a.high <= high; }
static Interval hull(Interval a, Interval b) {
  return (Interval){op_min(a.low, b.low), op_max(a.high, b.high)};
}
static Interval monotone(Operation op, Interval a, Interval b) {
  return hull(hull(point(op(a.low, b.low)), point(op(a.low, b.high))),
              hull(point(op(a.high, b.low)), point(op(a.high, b.high))));
}
static Interval quotients(Operation op, Interval a, Interval b) {
  Interval result = monotone(op, a, b);
  for (int unit = -1; unit <= 1; unit += 2)
    if (lies_in(point(unit), b.low, b.high))
      result = hull(result, monotone(op, a, point(unit)));
  return result;
}
static Interval shifts(Operation op, Interval a, Interval b) {
  return lies_in(b, 0, 63) ? monotone(op, a, b) : anything();
}
static Interval comparisons(Operation op, Interval a, Interval b) {
  return is_point(a) && is_point(b) ? point(op(a.low, b.low)) : (Interval){0, 1};
}
static Interval remainders(Interval a, Interval b) {
  Wide high = op_max(b.high - 1, 0);
  if (is_point(a) && is_point(b))
    return point(op_mod(a.low, b.low));
  return (Interval){op_min(b.low + 1, 0), a.low >= 0 ? op_min(high, a.high) : high};
}
static Interval negations(Interval a) { return (Interval){-a.high, -a.low}; }
static Interval magnitudes(Interval a) {
  return (Interval){op_max(op_max(a.low, -a.high), 0), op_max(-a.low, a.high)};
}
static Interval masked(Interval a, Interval b) {
  if (b.low < 0)
    return anything();
  return is_point(a) && is_point(b) ? point(a.low & b.low) : (Interval){0, b.high};
}
static Interval indices(Interval start, Interval end) {
  return (Interval){start.low, op_max(start.low, end.high - 1)};
}
static Interval choices(Interval condition, Interval a, Interval b) {
  return lies_in(condition, 1, 1) ? a : lies_in(condition, 0, 0) ? b : hull(a, b);
}
