// Prints how many bytes a second some threads can read from memory: bandwidth THREADS
//
// A core reads several distant streams faster than one, and prefetching helps some processors, so
// it tries each combination and gives the best.

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { BYTES = 1 << 30, MOST_STREAMS = 8, MOST_THREADS = 1024, LINES_AHEAD = 16 };

typedef uint64_t Quarter __attribute__((vector_size(16)));
typedef struct {
  Quarter quarters[4];
} Line;

typedef struct {
  const Line *start;
  size_t lines, streams;
  int prefetches;
  volatile Quarter result;
} Share;

static void *read_share(void *argument) {
  Share *share = argument;
  const size_t streams = share->streams, length = share->lines / streams;
  const int prefetches = share->prefetches;
  Quarter sum = {0};
  for (size_t index = 0; index < length; index++) {
    const Line *line = share->start + index;
    for (size_t stream = 0; stream < streams; stream++, line += length) {
      if (prefetches) __builtin_prefetch(line + LINES_AHEAD);
      sum ^= line->quarters[0] ^ line->quarters[1] ^ line->quarters[2] ^ line->quarters[3];
    }
  }
  share->result = sum;
  return NULL;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static double rate(const Line *memory, size_t threads, size_t streams, int prefetches) {
  static Share shares[MOST_THREADS];
  static pthread_t running[MOST_THREADS];
  // Streams of an odd length do not all fall in one cache set.
  const size_t lines = ((BYTES / sizeof(Line) / threads / streams - 1000) | 1) * streams;
  const double start = now();
  for (size_t thread = 0; thread < threads; thread++) {
    shares[thread] = (Share){memory + thread * lines, lines, streams, prefetches, {0}};
    if (pthread_create(&running[thread], NULL, read_share, &shares[thread])) exit(1);
  }
  for (size_t thread = 0; thread < threads; thread++) pthread_join(running[thread], NULL);
  return threads * lines * sizeof(Line) / (now() - start);
}

int main(int count, char **arguments) {
  const int threads = count == 2 ? atoi(arguments[1]) : 0;
  if (threads < 1 || threads > MOST_THREADS) {
    fprintf(stderr, "usage: bandwidth THREADS\n");
    return 2;
  }
  Line *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    perror("cannot map a gigabyte");
    return 1;
  }
#ifdef MADV_HUGEPAGE
  madvise(memory, BYTES, MADV_HUGEPAGE);
#endif
  memset(memory, 1, BYTES);
  double best = 0;
  for (size_t streams = 1; streams <= MOST_STREAMS; streams *= 2) {
    for (int prefetches = 0; prefetches <= 1; prefetches++) {
      // Several passes, so that a lucky moment does not set the figure.
      double seconds_per_byte = 0;
      for (int pass = 0; pass < 4; pass++) {
        seconds_per_byte += 1 / rate(memory, threads, streams, prefetches) / 4;
      }
      if (1 / seconds_per_byte > best) best = 1 / seconds_per_byte;
    }
  }
  printf("%.0f\n", best);
}
