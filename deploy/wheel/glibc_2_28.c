/* What code that was compiled for a later glibc needs beyond release 2.28. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* 0 is always safe: it only keeps the C++ library from leaving atomic operations out. */
__attribute__((visibility("hidden"))) char __libc_single_threaded = 0;

__attribute__((visibility("hidden"))) pid_t gettid(void) { return (pid_t)syscall(SYS_gettid); }

__attribute__((visibility("hidden"))) uint32_t arc4random(void) {
  uint32_t value = 0;
  if (getrandom(&value, sizeof(value), 0) != sizeof(value)) abort();
  return value;
}

static __typeof__(pthread_cond_clockwait)* hosts_clockwait;

__attribute__((constructor(101))) static void FindClockwait(void) {
  hosts_clockwait = (__typeof__(hosts_clockwait))dlsym(RTLD_DEFAULT, "pthread_cond_clockwait");
}

/* Without the host's own, a step of the wall clock lengthens or shortens the wait. */
__attribute__((visibility("hidden"))) int pthread_cond_clockwait(pthread_cond_t* cond,
                                                                 pthread_mutex_t* mutex,
                                                                 clockid_t clock_id,
                                                                 const struct timespec* abstime) {
  const long second = 1000000000;
  struct timespec now;
  struct timespec until;
  if (hosts_clockwait != NULL) return hosts_clockwait(cond, mutex, clock_id, abstime);
  clock_gettime(clock_id, &now);
  clock_gettime(CLOCK_REALTIME, &until);
  const long nanoseconds = until.tv_nsec + abstime->tv_nsec - now.tv_nsec + second;
  until.tv_sec += abstime->tv_sec - now.tv_sec - 1 + nanoseconds / second;
  until.tv_nsec = nanoseconds % second;
  return pthread_cond_timedwait(cond, mutex, &until);
}
