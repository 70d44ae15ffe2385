/* Runs a grid on one CPU thread: a block at a time, with a fiber for each of its threads.
 * Both go from last to first, and a thread runs on until it has to wait for others. */
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

struct dim3 {
    unsigned x, y, z;
};
dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

enum State { READY, AT_WARP, AT_BLOCK, ENDED };
enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 16 };

struct Thread {
    jmp_buf place; /* unlike swapcontext, _longjmp makes no system call */
    bool started;
    State state;
    unsigned mask, from, votes;
    unsigned long offer, answer;
} threads[MOST_THREADS];

jmp_buf scheduler;
void (*kernel)(const unsigned long *);
const unsigned long *arguments;
const char *fault;

void pause(State state)
{
    threads[threadIdx.x].state = state;
    if (!_setjmp(threads[threadIdx.x].place))
        _longjmp(scheduler, 1);
}

void work()
{
    for (;;) {
        kernel(arguments);
        pause(ENDED);
    }
}

void resume(unsigned number)
{
    threadIdx = {number, 0, 0};
    if (_setjmp(scheduler))
        return;
    if (threads[number].started)
        _longjmp(threads[number].place, 1);
    threads[number].started = true;
    static char *stacks = (char *)malloc(MOST_THREADS * STACK_BYTES);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks + number * STACK_BYTES, 0, STACK_BYTES};
    makecontext(&context, work, 0);
    setcontext(&context);
}

/* Let the lanes of `mask` go on, if all that have not ended wait with that mask. */
bool meet(Thread *warp, unsigned mask)
{
    unsigned here = 0, votes = 0;
    for (unsigned lane = 0; lane < 32; lane++) {
        if (!(mask >> lane & 1) || warp[lane].state == ENDED)
            continue;
        if (warp[lane].state != AT_WARP || warp[lane].mask != mask)
            return false;
        here |= 1u << lane;
        votes |= (warp[lane].offer != 0) << lane;
    }
    for (unsigned lane = 0; lane < 32; lane++) {
        if (!(here >> lane & 1))
            continue;
        if (!(here >> warp[lane].from & 1))
            fault = "a shuffle reads a lane that takes no part in it";
        warp[lane].answer = warp[warp[lane].from].offer;
        warp[lane].votes = votes;
        warp[lane].state = READY;
    }
    return here;
}

void run_warp(unsigned first)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (unsigned number = first + 32; number-- > first;)
            if (threads[number].state == READY)
                resume(number);
        for (unsigned number = first; number < first + 32; number++)
            if (threads[number].state == AT_WARP)
                moved |= meet(threads + first, threads[number].mask);
    }
}

void run_block()
{
    for (unsigned number = 0; number < blockDim.x; number++)
        threads[number].state = READY;
    for (bool waiting = true; waiting && !fault;) {
        for (unsigned first = blockDim.x; first;)
            run_warp(first -= 32);
        waiting = false;
        for (unsigned number = 0; number < blockDim.x; number++) {
            if (threads[number].state == AT_WARP)
                fault = "lanes wait for others that never come";
            if (threads[number].state == AT_BLOCK)
                threads[number].state = READY, waiting = true;
        }
    }
}

} // namespace

unsigned long shim_exchange(unsigned mask, unsigned long offer, unsigned from)
{
    Thread &own = threads[threadIdx.x];
    own.mask = mask, own.offer = offer, own.from = from;
    pause(AT_WARP);
    return own.answer;
}

unsigned __ballot_sync(unsigned mask, int vote)
{
    shim_exchange(mask, vote != 0, threadIdx.x % 32);
    return threads[threadIdx.x].votes;
}

void __syncthreads() { pause(AT_BLOCK); }

/* Returns what went wrong, or NULL. A block is whole warps. */
extern "C" const char *launch(void (*call)(const unsigned long *), const unsigned long *slots,
                              unsigned blocks, unsigned block_threads)
{
    kernel = call, arguments = slots, fault = nullptr;
    gridDim = {blocks, 1, 1}, blockDim = {block_threads, 1, 1};
    for (unsigned block = blocks; block-- && !fault;) {
        blockIdx = {block, 0, 0};
        run_block();
    }
    for (unsigned number = 0; fault && number < MOST_THREADS; number++)
        threads[number].started = false;
    return fault;
}
