// Runs a grid on the host: one block at a time, with a fibre for each of its threads. The blocks of a
// cooperative launch take turns, each running until it waits for another.
//
// A warp runs as far as it can before the next one starts, and the order of blocks, warps and lanes keeps
// being reversed, so that a missing barrier or an order-dependent sum shows in the results.
#include "fibres.h"

#include <link.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

constexpr int MAX_THREADS = 1024, MAX_RESIDENT = 4, STACK_BYTES = 1 << 20, MAX_SHARED = 232448, GUARD_BYTES = 4096;
constexpr char GARBAGE = char(0xFB);

extern "C" {
Dimensions threadIdx, blockIdx, blockDim, gridDim;
alignas(16) char emulated_shared[MAX_SHARED + GUARD_BYTES];
}

namespace {

enum State { RUNNABLE, AT_EXCHANGE, AT_BARRIER, WAITING, EXITED };
using Context = void* [5];

struct Fibre {
  Context start, paused;
  void** next;
  State state;
  int site;  // a barrier's line, or an exchange's kind
  unsigned mask, present;
  unsigned long long offered;
};

Fibre all_fibres[MAX_RESIDENT * MAX_THREADS], *fibres;  // and those of the running block
bool has_progressed;
unsigned long long exchanged[MAX_THREADS];
unsigned created, launches;
Context scheduler;
void (*kernel)(void*);
void* arguments;
char fault[400];

// GCC's own jumps, unlike swapcontext, make no system call. The two halves must be in separate functions.
// `noipa` keeps callers from assuming that the registers which these do not touch survive the call.
[[noreturn]] __attribute__((noipa)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void transfer(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void fibre_main(int index) {
  if (!__builtin_setjmp(all_fibres[index].start)) jump(scheduler);
  kernel(arguments);
  fibres[threadIdx.x].state = EXITED;
  jump(scheduler);
}

__attribute__((noipa)) void create_fibre(int index) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char* stack = (char*)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
  mprotect(stack, GUARD_BYTES, PROT_NONE);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = STACK_BYTES - index % 64 * 576;  // staggered, to spread over the cache's sets
  makecontext(&context, (void (*)())fibre_main, 1, index);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void pause_at(State state, int site) {
  Fibre& self = fibres[threadIdx.x];
  self.state = state, self.site = site, self.next = self.paused;
  transfer(self.paused, scheduler);
}

// Resumes each group of lanes whose members have all arrived or exited. Says whether there was one.
bool complete_exchanges(unsigned first, unsigned lanes) {
  Fibre* warp = fibres + first;
  bool any = false;
  for (unsigned leader = 0; leader < lanes; leader++) {
    if (warp[leader].state != AT_EXCHANGE) continue;
    unsigned mask = warp[leader].mask, present = 0, missing = 0;
    for (unsigned lane = 0; lane < lanes; lane++) {
      const Fibre& other = warp[lane];
      if (!(mask >> lane & 1) || other.state == EXITED) continue;
      bool arrived = other.state == AT_EXCHANGE && other.mask == mask && other.site == warp[leader].site;
      (arrived ? present : missing) |= 1u << lane;
    }
    if (missing) continue;
    for (unsigned lane = 0; lane < lanes; lane++) {
      if (!(present >> lane & 1)) continue;
      exchanged[first + lane] = warp[lane].offered;
      warp[lane].present = present, warp[lane].state = RUNNABLE;
    }
    any = true;
  }
  return any;
}

void run_warp(unsigned first, bool reversed) {
  unsigned lanes = blockDim.x - first < 32 ? blockDim.x - first : 32;
  do {
    for (unsigned k = 0; k < lanes && !*fault; k++) {
      threadIdx.x = first + (reversed ? lanes - 1 - k : k);
      if (fibres[threadIdx.x].state == RUNNABLE) transfer(scheduler, fibres[threadIdx.x].next);
    }
  } while (!*fault && complete_exchanges(first, lanes));
}

// Once no thread can run, all must have exited or be at one barrier.
void check_convergence() {
  const Fibre& first = fibres[0];
  for (unsigned t = 0; t < blockDim.x && !*fault; t++)
    if (fibres[t].state == AT_EXCHANGE)
      snprintf(fault, sizeof fault, "deadlock: thread %u waits for lanes %#x", t, fibres[t].mask);
  for (unsigned t = 0; t < blockDim.x && !*fault; t++) {
    int line = fibres[t].state == EXITED ? 0 : fibres[t].site, expected = first.state == EXITED ? 0 : first.site;
    if (line != expected)
      snprintf(fault, sizeof fault, "divergent barrier: thread 0 is at line %d, thread %u at line %d (0 is the exit)",
               expected, t, line);
  }
}

// Says whether the block has ended. If not, one of its threads waits for another block.
bool resume_block(bool reversed) {
  unsigned warps = (blockDim.x + 31) / 32;
  while (true) {
    for (unsigned k = 0; k < warps; k++) run_warp(32 * (reversed ? warps - 1 - k : k), reversed);
    bool waits = false;
    for (unsigned t = 0; t < blockDim.x; t++)
      if (fibres[t].state == WAITING) fibres[t].state = RUNNABLE, waits = true;
    if (waits && !*fault) return false;
    check_convergence();
    has_progressed = true;
    if (*fault || fibres[0].state == EXITED) return true;
    for (unsigned t = 0; t < blockDim.x; t++) fibres[t].state = RUNNABLE;
  }
}

struct Span {
  char* start;
  size_t bytes;
};

// Runs these blocks, in turn for as long as they wait for each other. Each has its own shared memory.
void run_together(unsigned first, unsigned count, Span statics, Span dynamic) {
  static char saved[MAX_RESIDENT][2][MAX_SHARED];
  const Span shared[] = {statics, dynamic};
  bool started[MAX_RESIDENT] = {}, ended[MAX_RESIDENT] = {};
  for (unsigned left = count, idle_rounds = 0; left && !*fault; idle_rounds = has_progressed ? 0 : idle_rounds + 1) {
    if (idle_rounds > 2) snprintf(fault, sizeof fault, "deadlock: %u blocks wait for one that never comes", left);
    has_progressed = false;
    for (unsigned k = 0; k < count && !*fault; k++) {
      if (ended[k]) continue;
      blockIdx.x = launches % 2 ? gridDim.x - 1 - first - k : first + k;
      fibres = all_fibres + k * blockDim.x;
      for (int part = 0; part < 2; part++)
        started[k] ? memcpy(shared[part].start, saved[k][part], shared[part].bytes)
                   : memset(shared[part].start, GARBAGE, shared[part].bytes);
      for (unsigned t = 0; t < blockDim.x && !started[k]; t++) fibres[t].next = fibres[t].start, fibres[t].state = RUNNABLE;
      started[k] = true;
      left -= ended[k] = resume_block((launches + first + k) % 2);
      for (int part = 0; part < 2 && !ended[k]; part++) memcpy(saved[k][part], shared[part].start, shared[part].bytes);
    }
  }
}

// Narrows a span that starts at some thread-local variable to all those of its module.
int find_thread_locals(dl_phdr_info* module, size_t, void* data) {
  Span& span = *(Span*)data;
  char* start = (char*)module->dlpi_tls_data;
  for (int k = 0; start && k < module->dlpi_phnum; k++) {
    const auto& segment = module->dlpi_phdr[k];
    if (segment.p_type == PT_TLS && start <= span.start && span.start < start + segment.p_memsz) {
      span = {start, segment.p_memsz};
      return 1;
    }
  }
  return 0;
}

void on_illegal_access(int, siginfo_t* info, void*) {
  emulated_fault("illegal address %p in block %u, thread %u", info->si_addr, blockIdx.x, threadIdx.x);
}

}  // namespace

extern "C" {

void emulated_barrier(int line) { pause_at(AT_BARRIER, line); }

void emulated_wait() { pause_at(WAITING, 0); }

Exchange emulated_exchange(unsigned mask, int kind, unsigned long long value) {
  unsigned thread = threadIdx.x;
  if (!(mask >> thread % 32 & 1)) emulated_fault("thread %u is not in its own mask %#x", thread, mask);
  fibres[thread].mask = mask, fibres[thread].offered = value;
  pause_at(AT_EXCHANGE, kind);
  return {exchanged + thread / 32 * 32, fibres[thread].present};
}

void emulated_fault(const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(fault, sizeof fault, format, values);
  va_end(values);
  jump(scheduler);
}

// Called by code that was compiled with -fsanitize=alignment.
struct Location {
  const char* file;
  unsigned line;
};
void __ubsan_handle_type_mismatch_v1(Location* at, void* address) {
  emulated_fault("misaligned address %p at %s:%u", address, at->file, at->line);
}

// Gives what went wrong, or null. `static_shared` points into the module's static shared memory.
const char* emulated_launch(void (*entry)(void*), void* packed, unsigned blocks, unsigned threads,
                            unsigned shared_bytes, unsigned resident, char* static_shared) {
  while (created < resident * threads) create_fibre(created++);
  Span statics{static_shared, 0};
  dl_iterate_phdr(find_thread_locals, &statics);
  kernel = entry, arguments = packed, *fault = 0, launches++;
  gridDim = {blocks, 1, 1}, blockDim = {threads, 1, 1};
  char* guard = emulated_shared + shared_bytes;
  memset(guard, GARBAGE, GUARD_BYTES);
  struct sigaction handler = {}, previous;
  handler.sa_sigaction = on_illegal_access, handler.sa_flags = SA_SIGINFO | SA_NODEFER;
  sigaction(SIGSEGV, &handler, &previous);
  for (unsigned k = 0; k < blocks && !*fault; k += resident)
    run_together(k, resident, statics, {emulated_shared, shared_bytes});
  sigaction(SIGSEGV, &previous, nullptr);
  if (*fault) return fault;
  bool intact = *guard == GARBAGE && !memcmp(guard, guard + 1, GUARD_BYTES - 1);
  return intact ? nullptr : "write past the end of dynamic shared memory";
}
}
