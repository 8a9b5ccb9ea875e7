// Calls a custom layer's device function, with the arguments that every kernel takes.

extern "C" __global__ void __launch_bounds__(TENON_THREADS) run(const char* inputs, const char*, char*, char* outputs, const char*) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    layer(TENON_ARGUMENTS);
}
