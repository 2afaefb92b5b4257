// Runs a grid on one CPU thread, with a fiber for each CUDA thread. Blocks run one after another. Within a block each
// warp runs as far as it can before the next one starts, which is the worst case for a missing barrier.
#pragma once
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__) && defined(__ELF__) && !defined(__SANITIZE_ADDRESS__)
#define OWN_CONTEXT_SWITCH  // swapcontext makes a system call each time, and is 25 times slower
#else
#include <ucontext.h>
#endif

// For ThreadSanitizer each fiber is a thread, and only barriers order them.
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
extern "C" void AnnotateIgnoreWritesBegin(const char*, int), AnnotateIgnoreWritesEnd(const char*, int);
#define TSAN(...) __VA_ARGS__
#else
#define TSAN(...)
#endif

static struct { unsigned x; } threadIdx, blockIdx;

namespace emulator {

constexpr int WARP = 32, MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 128 << 10;

#ifdef OWN_CONTEXT_SWITCH
using Context = void*;  // the stack pointer
extern "C" void switch_context(Context* from, Context* to);
asm(".pushsection .text\n.hidden switch_context\n.globl switch_context\nswitch_context:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp,(%rdi); mov (%rsi),%rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n.popsection");
#else
using Context = ucontext_t;
inline void switch_context(Context* from, Context* to) { swapcontext(from, to); }
#endif

enum State { RUNNING, AT_BARRIER, AT_SHUFFLE, FINISHED };

struct Fiber {
  Context context;
  State state;
  int line;  // where it waits
  unsigned long long offered, published;  // its value in the shuffle that it waits at, and in the last one
};

static Fiber fibers[MAX_THREADS];
static Context scheduler;
static void (*kernel)(void**);
static void** arguments;
static unsigned long long blocks_begun;
static char error[200];
extern "C" { void** tsan_threads; }  // one set for all libraries, from the loader, since TSan allows only 8,128
TSAN(static void* tsan_scheduler; static char block_start, block_end, barriers[2]; static int barrier_phase;)

static void fail(const char* what, int line) {
  if (!error[0]) snprintf(error, sizeof error, "%s at line %d", what, line);
}

static void wait(State state, int line) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  fiber.line = line;
  TSAN(__tsan_switch_to_fiber(tsan_scheduler, __tsan_switch_to_fiber_no_sync);)
  switch_context(&fiber.context, &scheduler);
}

static void fiber_main() {
  for (;;) {
    TSAN(__tsan_acquire(&block_start);)
    kernel(arguments);
    TSAN(__tsan_release(&block_end);)
    wait(FINISHED, 0);
  }
}

static void start(Fiber& fiber) {
  const bool parked = fiber.state == FINISHED;  // in fiber_main, ready for another block
  fiber.state = RUNNING;
  if (parked) return;
  TSAN(void*& thread = tsan_threads[&fiber - fibers]; if (!thread) thread = __tsan_create_fiber(0);)
  // One allocation for all: TSan makes two mappings for each, and a process may have only 65,530.
  static char* const stacks = (char*)aligned_alloc(64, MAX_THREADS * STACK_BYTES);
  char* const stack = stacks + (&fiber - fibers) * STACK_BYTES;
  ASAN_UNPOISON_MEMORY_REGION(stack, STACK_BYTES);  // a failed launch leaves its frames' red zones behind
#ifdef OWN_CONTEXT_SWITCH
  void** top = (void**)(stack + STACK_BYTES - 64 * ((&fiber - fibers) % 64));  // staggered against cache aliasing
  top[-1] = nullptr;
  top[-2] = (void*)fiber_main;
  fiber.context = top - 8;
#else
  getcontext(&fiber.context);
  fiber.context.uc_stack.ss_sp = stack;
  fiber.context.uc_stack.ss_size = STACK_BYTES;
  fiber.context.uc_link = nullptr;
  makecontext(&fiber.context, fiber_main, 0);
  fiber.context.uc_stack = {};  // or ASan clears the stack's red zones at every switch
#endif
}

// The n-th of `count` things. Order 0 is forward, 1 backward, and others are scrambled by a prime above any count.
static unsigned nth(unsigned n, unsigned count, unsigned order) {
  return order == 0 ? n : order == 1 ? count - 1 - n : (n * 2654435761ull + order) % count;
}

static void run_warp(unsigned first, unsigned order) {
  for (;;) {
    for (int n = 0; n < WARP; n++) {
      Fiber& fiber = fibers[threadIdx.x = first + nth(n, WARP, order)];
      TSAN(__tsan_switch_to_fiber(tsan_threads[threadIdx.x], __tsan_switch_to_fiber_no_sync);)
      switch_context(&scheduler, &fiber.context);
    }
    Fiber *lanes = fibers + first, *shuffling = nullptr;
    for (int n = 0; n < WARP; n++)
      if (lanes[n].state == AT_SHUFFLE) shuffling = lanes + n;
    if (!shuffling) return;
    for (int n = 0; n < WARP; n++) {
      if (lanes[n].state != AT_SHUFFLE || lanes[n].line != shuffling->line)
        return fail("a lane misses the shuffle", shuffling->line);
      lanes[n].published = lanes[n].offered;
    }
  }
}

// Stricter than the hardware: no thread may leave while others still have a barrier ahead.
static void run_block(unsigned threads, unsigned order) {
  blocks_begun++;
  for (unsigned t = 0; t < threads; t++) start(fibers[t]);
  TSAN(__tsan_release(&block_start);)
  do {
    for (unsigned n = 0; n < threads / WARP; n++) run_warp(nth(n, threads / WARP, order) * WARP, order);
    for (unsigned t = 1; t < threads; t++)
      if (fibers[t].line != fibers[0].line)
        fail("a thread misses the __syncthreads", fibers[t].line ? fibers[t].line : fibers[0].line);
    TSAN(barrier_phase ^= 1;)
  } while (fibers[0].state != FINISHED && !error[0]);
  TSAN(__tsan_acquire(&block_end);)
}

// Returns the first error, or an empty string.
static const char* launch(void (*function)(void**), unsigned blocks, unsigned threads, unsigned order, void** values) {
  TSAN(AnnotateIgnoreWritesBegin("", 0); tsan_scheduler = __tsan_get_current_fiber();)
  kernel = function;
  arguments = values;
  error[0] = 0;
  for (unsigned n = 0; n < blocks && !error[0]; n++) {
    blockIdx.x = nth(n, blocks, order);
    run_block(threads, order);
  }
  TSAN(AnnotateIgnoreWritesEnd("", 0);)
  return error;
}

// Shared memory starts as rubbish on a GPU. Here each block finds it full of NaN, or -1.
inline void poison(void* memory, size_t bytes, unsigned long long& poisoned_for) {
  TSAN(return;)  // it would count as a write by the first thread
  if (poisoned_for != blocks_begun) memset(memory, 0xFF, bytes);
  poisoned_for = blocks_begun;
}

}  // namespace emulator
