// The declarations that unmodified CUDA C needs to compile for cuda_on_cpu.cpp. It has no includes,
// so that each of the many kernel variants compiles quickly.
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// One section holds all static shared memory, so that it can be poisoned before each block.
#define __shared__ __attribute__((section("cuda_shared"))) static

struct Index { unsigned x; };

extern "C" {
extern Index threadIdx, blockIdx;
extern char* dynamic_shared;
void __syncthreads();
double shuffle_down(unsigned mask, double value, unsigned delta);
unsigned long long atomicAdd(unsigned long long* counter, unsigned long long term);
}

template <class Value> Value __shfl_down_sync(unsigned mask, Value value, unsigned delta) {
    return (Value)shuffle_down(mask, value, delta);
}
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
#define MATH(name) \
    static inline float name(float x) { return __builtin_##name##f(x); } \
    static inline double name(double x) { return __builtin_##name(x); }
MATH(exp) MATH(fabs) MATH(sqrt) MATH(tanh)

#ifdef KERNEL
extern char __start_cuda_shared[] __attribute__((weak)), __stop_cuda_shared[] __attribute__((weak));

extern "C" void poison_static_shared() {
    for (char* byte = __start_cuda_shared; byte != __stop_cuda_shared; ++byte) *byte = -1;
}

// As in cuLaunchKernel, each argument is the address of its value. A null ends the list.
template <class... Parameters> struct Caller {
    template <int... I>
    static bool call(void (*kernel)(Parameters...), void** values, long* sizes) {
        if (((sizes[I] != sizeof(Parameters)) || ...) || values[sizeof...(I)]) return false;
        return kernel(*(Parameters*)values[I]...), true;
    }
};
template <class... Parameters>
bool call(void (*kernel)(Parameters...), void** values, long* sizes) {
    return Caller<Parameters...>::template call<__integer_pack((int)sizeof...(Parameters))...>(
        kernel, values, sizes);
}
#endif
