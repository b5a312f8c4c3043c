// Preloaded into a process, it shifts that process's wall clock, as a wrong time server would shift a host's.
// The file $GPUYARD_SKEW_FILE holds two 64-bit numbers: the shift in seconds, and a count of the readings shifted.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int64_t *shared;

__attribute__((constructor)) static void find_file(void) {
  const char *path = getenv("GPUYARD_SKEW_FILE");
  int file = path ? open(path, O_RDWR) : -1;
  if (file < 0) return;
  void *mapped = mmap(NULL, 2 * sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped != MAP_FAILED) shared = mapped;
  close(file);
}

int clock_gettime(clockid_t clock, struct timespec *reading) {
  static int (*real)(clockid_t, struct timespec *);
  if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
  int failed = real(clock, reading);
  int64_t shift = shared && clock == CLOCK_REALTIME ? __atomic_load_n(&shared[0], __ATOMIC_RELAXED) : 0;
  if (shift && !failed) {
    reading->tv_sec += shift;
    __atomic_add_fetch(&shared[1], 1, __ATOMIC_RELAXED);
  }
  return failed;
}
