// What LLVM and libstdc++ take from glibc 2.36, and 2.28 lacks.

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#pragma GCC visibility push(hidden)
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// Zero is always safe: reference counts are then updated atomically.
char __libc_single_threaded = 0;

uint32_t arc4random(void) {
  uint32_t bits = 0;
  while (getrandom(&bits, sizeof bits, 0) != sizeof bits)
    if (errno != EINTR)
      abort();
  return bits;
}

// libstdc++ reads its own clock again afterwards, so a step of the wall clock does no harm.
int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
                           const struct timespec *deadline) {
  const long second = 1000000000;
  struct timespec now, wall;
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &wall);
  long nanoseconds = wall.tv_nsec + deadline->tv_nsec - now.tv_nsec + second;
  wall.tv_sec += deadline->tv_sec - now.tv_sec - 1 + nanoseconds / second;
  wall.tv_nsec = nanoseconds % second;
  return pthread_cond_timedwait(condition, mutex, &wall);
}

// LLVM reads only this field, for its timing reports.
struct mallinfo2 mallinfo2(void) {
  return (struct mallinfo2){.uordblks = (unsigned)mallinfo().uordblks};
}
