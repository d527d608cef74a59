// Runs one launch of a kernel that was compiled with cuda_on_cpu.h. Each thread of a block is a
// fiber. Blocks run sequentially; in a cooperative launch they are processes sharing global memory.
//
// Arguments: LIBRARY BLOCKS THREADS SHARED_BYTES IS_COOPERATIVE ORDER, then the kernel arguments:
// a value in hexadecimal, or DESCRIPTOR@OFFSET for an array in an open file.
#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include <dlfcn.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

struct Index { unsigned x; } threadIdx, blockIdx;
char* dynamic_shared;

namespace {

constexpr int POISON = 0xff;  // a NaN, as float and as double
constexpr int MAX_ARGUMENTS = 32, MAX_THREADS = 1024, DEADLOCK_TIMEOUT_SECONDS = 100;
enum State { RUNNABLE, AT_BARRIER, AT_SHUFFLE, DONE };
struct Thread {
    jmp_buf context;
    State state;
    double sent, received;
    unsigned delta;
} threads[MAX_THREADS];
char stacks[MAX_THREADS][16384 + 64];
jmp_buf scheduler;
unsigned block_size;
size_t shared_bytes;
void* values[MAX_ARGUMENTS + 1];
long sizes[MAX_ARGUMENTS + 1];
bool (*kernel)(void**, long*);
void (*poison_static_shared)();

[[noreturn]] void fail(const char* reason) {
    fprintf(stderr, "%s\n", reason);
    _exit(1);
}

void suspend_thread(State state) {
    threads[threadIdx.x].state = state;
    if (!_setjmp(threads[threadIdx.x].context)) _longjmp(scheduler, 1);
}

void resume_thread(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(threads[thread].context, 1);
}

void run_fiber() {
    while (true) {
        suspend_thread(DONE);
        if (!kernel(values, sizes)) fail("the arguments do not match the kernel's parameters");
    }
}

void start_fiber(unsigned thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[thread], 0, sizeof stacks[thread]};
    makecontext(&context, run_fiber, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

unsigned count_in_state(const Thread* first, unsigned size, State state) {
    unsigned total = 0;
    for (unsigned i = 0; i < size; ++i) total += first[i].state == state;
    return total;
}

// Runs one warp to its next barrier or its end, far ahead of the others, to expose races.
void run_warp(unsigned warp, bool is_backward) {
    Thread* lanes = &threads[warp * 32];
    while (true) {
        for (unsigned i = 0; i < 32; ++i) {
            const unsigned lane = is_backward ? 31 - i : i;
            if (lanes[lane].state == RUNNABLE) resume_thread(warp * 32 + lane);
        }
        const unsigned shuffle_count = count_in_state(lanes, 32, AT_SHUFFLE);
        if (shuffle_count == 0) return;
        if (shuffle_count != 32) fail("a lane named in a shuffle's mask did not take part");
        for (unsigned lane = 0; lane < 32; ++lane) {
            const unsigned source = lane + lanes[lane].delta;
            lanes[lane].received = lanes[source < 32 ? source : lane].sent;
            lanes[lane].state = RUNNABLE;
        }
    }
}

// `order % 3` selects the warp order: forward, backward or shuffled.
void run_block(unsigned order) {
    const unsigned warp_count = block_size / 32;
    unsigned warps[MAX_THREADS / 32], seed = order;
    for (unsigned i = 0; i < warp_count; ++i) {
        const unsigned swap_index = order % 3 == 2 ? rand_r(&seed) % (i + 1) : i;
        warps[i] = warps[swap_index];
        warps[swap_index] = order % 3 == 1 ? warp_count - 1 - i : i;
    }
    poison_static_shared();
    memset(dynamic_shared, POISON, shared_bytes);
    while (true) {
        for (unsigned i = 0; i < block_size; ++i) threads[i].state = RUNNABLE;
        for (unsigned i = 0; i < warp_count; ++i) run_warp(warps[i], order % 2);
        const unsigned done_count = count_in_state(threads, block_size, DONE);
        if (done_count == block_size) return;
        if (done_count != 0) fail("only some threads of a block reached a barrier");
    }
}

void run_blocks_concurrently(unsigned blocks, unsigned order) {
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        if (fork()) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        run_block(order + blockIdx.x);
        _exit(0);
    }
    for (int status; wait(&status) > 0;)
        if (status) fail("a block crashed");
}

// Maps `file`, or anonymous memory if it is -1, between two inaccessible guard regions.
char* map_with_guards(int file, size_t bytes) {
    constexpr size_t GUARD = 1 << 24;
    const int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char* start = (char*)mmap(0, bytes + 2 * GUARD, PROT_NONE, anonymous, -1, 0) + GUARD;
    mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_FIXED | (file < 0 ? anonymous : MAP_SHARED),
         file, 0);
    return start;
}

void parse_argument(int i, const char* argument) {
    if (const char* at = strchr(argument, '@')) {
        const int file = atoi(argument);
        values[i] = new char*(map_with_guards(file, lseek(file, 0, SEEK_END)) + atoll(at + 1));
        sizes[i] = sizeof(char*);
        return;
    }
    sizes[i] = strlen(argument) / 2;
    values[i] = malloc(sizes[i]);
    for (long byte = 0; byte < sizes[i]; ++byte)
        sscanf(argument + 2 * byte, "%2hhx", (unsigned char*)values[i] + byte);
}

}  // namespace

extern "C" void __syncthreads() { suspend_thread(AT_BARRIER); }

extern "C" double shuffle_down(unsigned mask, double value, unsigned delta) {
    if (mask != 0xffffffffu) fail("only shuffles of a whole warp are modelled");
    Thread& thread = threads[threadIdx.x];
    thread.sent = value;
    thread.delta = delta;
    suspend_thread(AT_SHUFFLE);
    return thread.received;
}

extern "C" unsigned long long atomicAdd(unsigned long long* counter, unsigned long long increment) {
    if (increment == 0) usleep(2000);  // a polling block yields the core to the other blocks
    return __atomic_fetch_add(counter, increment, __ATOMIC_RELAXED);
}

int main(int argc, char** argv) {
    alarm(DEADLOCK_TIMEOUT_SECONDS);
    void* library = dlopen(argv[1], RTLD_NOW);
    if (!library) fail(dlerror());
    kernel = (decltype(kernel))dlsym(library, "run_thread");
    poison_static_shared = (void (*)())dlsym(library, "poison_static_shared");
    const unsigned blocks = atoi(argv[2]), order = atoi(argv[6]);
    block_size = atoi(argv[3]);
    shared_bytes = atoi(argv[4]);
    const size_t pages = (shared_bytes / 4096 + 1) * 4096;
    dynamic_shared = map_with_guards(-1, pages) + pages - (shared_bytes + 31) / 32 * 32;
    for (int i = 7; i < argc; ++i) parse_argument(i - 7, argv[i]);

    for (unsigned thread = 0; thread < block_size; ++thread) start_fiber(thread);
    if (atoi(argv[5])) return run_blocks_concurrently(blocks, order), 0;
    for (unsigned i = 0; i < blocks; ++i) {
        blockIdx.x = order % 2 ? blocks - 1 - i : i;
        run_block(order + i);
    }
}
