// Runs GPU kernels on the CPU. Each thread of a block is a coroutine that runs
// until its next barrier, so a missing barrier gives a wrong result every time,
// in one order of the threads or the other.

#include "Emulator.h"

#include "sb/CAPI/Fitting.h"
#include "sb/Kernels/Calling.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <tuple>
#include <ucontext.h>
#include <utility>
#include <vector>

using namespace sb::kernels;

namespace {
struct Thread {
  ucontext_t context;
  /// The barrier that it waits at, or null once it has returned.
  void *waitsAt;
};

struct Launch {
  void *kernel;
  std::array<uint64_t, numArrays + numGpuSizes> arguments;
  std::vector<Thread> threads;
  ucontext_t scheduler;
  int32_t block, thread;
};

/// One at a time, since shared memory is a global of the kernel's module.
std::mutex device;
Launch *running;
} // namespace

int32_t emulator::getThread() { return running->thread; }
int32_t emulator::getBlock() { return running->block; }

void emulator::barrier(int32_t) {
  Thread &thread = running->threads[running->thread];
  thread.waitsAt = __builtin_return_address(0);
  swapcontext(&thread.context, &running->scheduler);
}

static void runThread() {
  std::apply(
      [](auto... words) {
        reinterpret_cast<void (*)(decltype(words)...)>(running->kernel)(
            words...);
      },
      running->arguments);
  running->threads[running->thread].waitsAt = nullptr;
}

/// Runs the threads from barrier to barrier. Fails if they part ways.
static bool runBlock(Launch &launch, bool backwards) {
  std::vector<Thread> &threads = launch.threads;
  auto count = static_cast<int32_t>(threads.size());
  do {
    for (int32_t turn = 0; turn < count; ++turn) {
      launch.thread = backwards ? count - 1 - turn : turn;
      swapcontext(&launch.scheduler, &threads[launch.thread].context);
    }
    if (std::ranges::count(threads, threads[0].waitsAt, &Thread::waitsAt) !=
        count)
      return false;
  } while (threads[0].waitsAt);
  return true;
}

int sbFittingEmulate(void *kernel, int32_t blocks, int32_t threads,
                     const uint64_t *arguments, bool backwards) {
  constexpr size_t stackSize = size_t{64} * 1024;
  auto stacks = std::make_unique_for_overwrite<char[]>(threads * stackSize);
  Launch launch = {kernel, {}, std::vector<Thread>(threads)};
  std::copy_n(arguments, launch.arguments.size(), launch.arguments.begin());

  std::scoped_lock lock(device);
  running = &launch;
  bool agreed = true;
  for (int32_t turn = 0; turn < blocks && agreed; ++turn) {
    launch.block = backwards ? blocks - 1 - turn : turn;
    char *stack = stacks.get();
    for (Thread &thread : launch.threads) {
      getcontext(&thread.context);
      thread.context.uc_stack.ss_sp = std::exchange(stack, stack + stackSize);
      thread.context.uc_stack.ss_size = stackSize;
      thread.context.uc_link = &launch.scheduler;
      makecontext(&thread.context, runThread, 0);
    }
    agreed = runBlock(launch, backwards);
  }
  running = nullptr;
  return !agreed;
}
