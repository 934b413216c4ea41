// Lets g++ compile and run the CUDA source. A block's threads are coroutines, and a barrier
// passes control to the next of them. Races and warps cannot be seen here.

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

static struct { unsigned x, y; } threadIdx, blockIdx;

inline int __double2loint(double x) { long long bits; memcpy(&bits, &x, 8); return (int)bits; }

inline long long __double_as_longlong(double x) { long long bits; memcpy(&bits, &x, 8); return bits; }

inline double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }

inline int __float_as_int(float x) { int bits; memcpy(&bits, &x, 4); return bits; }

inline double __hiloint2double(int high, int low) {
  const unsigned long long bits = (unsigned long long)(unsigned)high << 32 | (unsigned)low;
  double x;
  memcpy(&x, &bits, 8);
  return x;
}

inline void atomicAdd(double* address, double value) { *address += value; }

// The device's instruction flushes to zero and may be off by 2 units in the last place.
inline float device_exp2f(float t) {
  if (t < -126) return 0;
  float result = exp2f(t);
  unsigned bits;
  memcpy(&bits, &result, 4);
  if (t < 128) bits += (bits * 2654435761u >> 16) % 2 ? 2 : -2;
  memcpy(&result, &bits, 4);
  return result;
}
#define exp2f device_exp2f

namespace harness {

const int MOST_THREADS = 1024, STACK = 1 << 16;
enum State { AT_BARRIER, FINISHED };

static jmp_buf scheduler, threads[MOST_THREADS];
static State states[MOST_THREADS];
static int started, votes, verdict;
static void (*body)();

inline void pause(State state) {
  states[threadIdx.x] = state;
  if (!_setjmp(threads[threadIdx.x])) _longjmp(scheduler, 1);
}

static void thread_main() {
  for (;;) {
    pause(FINISHED);
    body();
  }
}

// ucontext only makes the stacks; its own switch costs a system call.
static void start_thread(int thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK);
  context.uc_stack.ss_size = STACK;
  makecontext(&context, thread_main, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(threads[thread], 1);
}

// False if some threads wait at a barrier that others never reach.
static bool run_block(int count, bool backwards) {
  while (started < count) start_thread(started++);
  for (;;) {
    int finished = 0;
    verdict = votes, votes = 0;
    for (int i = 0; i < count; ++i) {
      const int thread = backwards ? count - 1 - i : i;
      resume(thread);
      finished += states[thread] == FINISHED;
    }
    if (finished) return finished == count || (started = 0);
  }
}

// One letter for each parameter, for the caller to check its arguments against.
inline char letter(long long) { return 'q'; }
inline char letter(double) { return 'd'; }
inline char letter(const long long*) { return 'Q'; }
inline char letter(const double*) { return 'D'; }
inline char letter(double*) { return 'W'; }
inline char letter(long long*) { return 'X'; }

template <class... P> const char* signature(void (*)(P...)) {
  static const char letters[] = {letter(P())..., 0};
  return letters;
}

// Braces fix the order in which the arguments are read.
struct Call {
  template <class F, class... A> Call(F kernel, A... arguments) { kernel(arguments...); }
};

template <class... P> void call(void (*kernel)(P...), void** arguments) {
  Call{kernel, *(P*)*arguments++...};
}

}  // namespace harness

inline void __syncthreads() { harness::pause(harness::AT_BARRIER); }

inline int __syncthreads_or(int vote) {
  harness::votes |= vote != 0;
  __syncthreads();
  return harness::verdict;
}

// Ends a file, giving it the two functions through which Python reaches one kernel.
#define EXPORT(...)                                                                     \
  static void** arguments;                                                              \
  extern "C" const char* signature() { return harness::signature(__VA_ARGS__); }        \
  extern "C" int launch(int width, int height, int count, void** given) {               \
    static bool backwards;                                                              \
    arguments = given;                                                                  \
    harness::body = [] { harness::call(__VA_ARGS__, arguments); };                      \
    for (blockIdx.y = 0; blockIdx.y < height; ++blockIdx.y)                             \
      for (blockIdx.x = 0; blockIdx.x < width; ++blockIdx.x)                            \
        if (!harness::run_block(count, backwards = !backwards)) return 1;               \
    return 0;                                                                           \
  }
