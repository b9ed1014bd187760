// What an emulated GPU thread calls in place of NVVM's intrinsics.

#ifndef SB_KERNELS_RUNTIME_EMULATOR_H
#define SB_KERNELS_RUNTIME_EMULATOR_H

#include <cstdint>

namespace sb::kernels::emulator {

int32_t getThread();
int32_t getBlock();
void barrier(int32_t number);

} // namespace sb::kernels::emulator

#endif
