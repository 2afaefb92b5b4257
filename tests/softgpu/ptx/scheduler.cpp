// Runs a grid on one CPU thread. It is compiled after ptx.h.
//
// Blocks run one after another, and warps too, both from the last to the first, so that nothing can lean on their order.
// If the kernel ever waits for other threads, each is a fiber, and a warp runs as far as it can before the next starts.
#include <stdio.h>
#include <string.h>

extern "C" void softgpu_switch_stack(void** save, void** resume);
asm(".pushsection .text\n.hidden softgpu_switch_stack\n.globl softgpu_switch_stack\nsoftgpu_switch_stack:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp,(%rdi); mov (%rsi),%rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n.popsection");

namespace softgpu {

constexpr int WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 128 << 10, SAVED_REGISTERS = 6;

struct Launch {
  void (*entry)(u8**);
  u8** arguments;
  u64 variables;
  struct { u64 start, stop; } reachable[2];  // the GPU's own memory, and pinned memory
  Dim grid, block;
  u32 shared_bytes, waits;
};

enum State { READY, AT_BARRIER, AT_EXCHANGE, FINISHED };

struct Fiber {
  void* stack_pointer;
  State state;
  Dim tid;
  u32 mask;  // the lanes that it waits for, and then those that came
  u64 offer;
};

Dim tid, ntid, ctaid, nctaid;
u32 thread;
alignas(1024) u8 shared[228 << 10];
u64 variables, offers[WARP];

static Launch launch;
static Fiber fibers[MOST_THREADS];
alignas(64) static u8 stacks[MOST_THREADS][STACK_BYTES];
static void *scheduler, *after_fault[5];
static u32 votes, last_votes;
static char error[200];

void fault(const char* what, u64 detail) {
  snprintf(error, sizeof error, "%s (%#llx) in thread %u of block %u", what, detail, thread, ctaid.x);
  __builtin_longjmp(after_fault, 1);
}

static u8* aligned(u64 address, u32 size) {
  if (address & (size - 1)) fault("a misaligned address", address);
  return (u8*)address;
}

u8* in_any(u64 address, u32 size) {
  if (address < 1 << 16) fault("an illegal address", address);
  return aligned(address, size);
}

u8* in_global(u64 address, u32 size) {
  for (auto range : launch.reachable)
    if (range.start <= address && address < range.stop) return aligned(address, size);
  fault("an illegal address", address);
}

u8* in_shared(u32 offset, u32 size) {
  if ((u64)offset + size > launch.shared_bytes) fault("an illegal address in shared memory", offset);
  return aligned((u64)shared + offset, size);
}

static void pause(State state) {
  fibers[thread].state = state;
  softgpu_switch_stack(&fibers[thread].stack_pointer, &scheduler);
}

u32 barrier(bool vote) {
  votes += vote;
  pause(AT_BARRIER);
  return last_votes;
}

u32 exchange(u64 value, u32 mask) {
  if (mask && !(mask >> LANE & 1)) fault("a mask that lacks the thread's own lane", mask);
  fibers[thread].offer = value;
  fibers[thread].mask = mask;
  pause(AT_EXCHANGE);
  return fibers[thread].mask;
}

static void become(u32 number) {
  thread = number;
  tid = fibers[number].tid;
}

static void run_fiber() {
  launch.entry(launch.arguments);
  pause(FINISHED);
}

static void prepare_fiber(u32 number) {
  void** top = (void**)(stacks[number] + STACK_BYTES - 64 * (number % 64));  // staggered, for the cache's sake
  top[-2] = (void*)run_fiber;
  fibers[number].stack_pointer = top - 2 - SAVED_REGISTERS;
  fibers[number].state = READY;
}

// Frees each group of lanes that has gathered. Lanes that have finished are not waited for.
static bool complete_exchanges(Fiber* warp, int lanes) {
  u32 waiting = 0, alive = 0;
  for (int n = 0; n < lanes; n++) {
    waiting |= (u32)(warp[n].state == AT_EXCHANGE) << n;
    alive |= (u32)(warp[n].state != FINISHED) << n;
  }
  bool freed = false;
  while (waiting) {
    u32 mask = warp[__builtin_ctz(waiting)].mask, group = 0;
    for (int n = 0; n < lanes; n++) group |= (u32)(waiting >> n & 1 && warp[n].mask == mask) << n;
    waiting &= ~group;
    if (mask & alive & ~group) continue;
    for (int n = 0; n < lanes; n++) {
      if (!(group >> n & 1)) continue;
      offers[n] = warp[n].offer;
      warp[n].mask = group;
      warp[n].state = READY;
    }
    freed = true;
  }
  return freed;
}

static void run_warp(u32 first, int lanes) {
  do {
    for (u32 number = first; number < first + lanes; number++) {
      if (fibers[number].state != READY) continue;
      become(number);
      softgpu_switch_stack(&scheduler, &fibers[number].stack_pointer);
    }
  } while (complete_exchanges(fibers + first, lanes));
}

// False if every thread has finished.
static bool complete_barrier(u32 threads) {
  bool freed = false;
  for (thread = 0; thread < threads; thread++) {
    Fiber& fiber = fibers[thread];
    if (fiber.state == AT_EXCHANGE) fault("a wait for lanes that never come", fiber.mask);
    if (fiber.state == FINISHED) continue;
    fiber.state = READY;
    freed = true;
  }
  last_votes = votes;
  votes = 0;
  return freed;
}

static void run_block(u32 threads) {
  memset(shared, 255, launch.shared_bytes);  // NaN
  if (!launch.waits) {
    for (u32 number = threads; number--;) {
      become(number);
      launch.entry(launch.arguments);
    }
    return;
  }
  for (u32 number = 0; number < threads; number++) prepare_fiber(number);
  do {
    for (int first = (threads - 1) / WARP * WARP; first >= 0; first -= WARP)
      run_warp(first, threads - first < WARP ? threads - first : WARP);
  } while (complete_barrier(threads));
}

__attribute__((noinline)) static void run_blocks() {
  u32 threads = ntid.x * ntid.y * ntid.z;
  for (u32 n = 0; n < threads; n++) fibers[n].tid = {n % ntid.x, n / ntid.x % ntid.y, n / ntid.x / ntid.y};
  for (ctaid.z = nctaid.z; ctaid.z--;)
    for (ctaid.y = nctaid.y; ctaid.y--;)
      for (ctaid.x = nctaid.x; ctaid.x--;) run_block(threads);
}

// Gives what went wrong, or an empty string.
extern "C" const char* softgpu_run_grid(const Launch* given) {
  launch = *given;
  nctaid = launch.grid;
  ntid = launch.block;
  variables = launch.variables;
  error[0] = votes = 0;
  volatile u32 callers_mode = __builtin_ia32_stmxcsr();
  SET_MODE(NEAREST | FLUSH);
  if (!__builtin_setjmp(after_fault)) run_blocks();
  SET_MODE(callers_mode);
  return error;
}

}  // namespace softgpu
