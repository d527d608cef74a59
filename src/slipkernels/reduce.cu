// Reduces a strided view over any axes. _reduce_plan.py fills in the Plan and defines these macros:
//   T                   the element type
//   TRANSFORM, COMBINE  names of functions below
//   IDENTITY            the input value that does not affect the result
//   PACK_SIZE           elements per vector load
//   OUTPUT_WIDTH        outputs per load: 1 if the load is along a reduced axis, else PACK_SIZE
//   OUTPUTS_PER_THREAD  accumulators per thread, each OUTPUT_WIDTH wide
//   UNROLL              loads in flight per accumulator
//   NESTED              1 if the reduced axes cannot be merged into one dimension

struct alignas(sizeof(T) * PACK_SIZE) Pack {
    T element[PACK_SIZE];
};

struct alignas(sizeof(T) * OUTPUT_WIDTH) Accumulator {
    T element[OUTPUT_WIDTH];
};

// `size` is in packs and `stride` in bytes. `reciprocal` is the multiplier for fast_divide.
struct Dimension {
    long long size, stride;
    unsigned long long reciprocal;
};

struct Plan {
    long long output_count, reduced_size;  // products of the kept sizes and of the reduced sizes
    long long tile_count, chunk_size;  // a block reduces one chunk for one tile of outputs
    long long output_bits;  // log2 of the adjacent threads that have different outputs
    long long reduce_bits;  // log2 of the threads that share an output
    long long divisor, apply_sqrt;  // the finalizer; both are 0 if there is none
    long long kept_ndim, reduced_ndim;  // dimension counts; each list is innermost first
    Dimension dimensions[MAX_DIMENSIONS];
};

__device__ __forceinline__ T infinity() { return (T)__longlong_as_double(0x7ffLL << 52); }
__device__ __forceinline__ T no_transform(T x) { return x; }
__device__ __forceinline__ T absolute(T x) { return fabs(x); }
__device__ __forceinline__ T square(T x) { return x * x; }
__device__ __forceinline__ T add(T a, T b) { return a + b; }
// Unlike fmax and fmin, these propagate NaN.
__device__ __forceinline__ T maximum(T a, T b) { return (a > b) | (a != a) ? a : b; }
__device__ __forceinline__ T minimum(T a, T b) { return (a < b) | (a != a) ? a : b; }

__device__ __forceinline__ void accumulate(Accumulator& total, const Accumulator& other) {
#pragma unroll
    for (int i = 0; i < OUTPUT_WIDTH; ++i)
        total.element[i] = COMBINE(total.element[i], other.element[i]);
}

__device__ __forceinline__ Accumulator transform_pack(const Pack& pack) {
    Accumulator total;
#pragma unroll
    for (int i = 0; i < PACK_SIZE; ++i) {
        const T term = TRANSFORM(pack.element[i]);
        total.element[i % OUTPUT_WIDTH] =
            i < OUTPUT_WIDTH ? term : COMBINE(total.element[i % OUTPUT_WIDTH], term);
    }
    return total;
}

template <class A, class B>
__device__ __forceinline__ B clamp_max(A a, B b) { return a < b ? a : b; }

// Division by multiplication (Granlund and Montgomery, 1994): a GPU has no integer divider.
__device__ __forceinline__ long long fast_divide(long long index, const Dimension& divisor) {
    return (__umul64hi(index, divisor.reciprocal) + index) >> (64 - __clzll(divisor.size - 1));
}

__device__ __forceinline__ long long get_offset(
    long long index, const Dimension* dimension, int ndim) {
    long long offset = 0;
#pragma unroll 1
    for (; ndim > 1; --ndim, ++dimension) {
        const long long outer = fast_divide(index, *dimension);
        offset += (index - outer * dimension->size) * dimension->stride;
        index = outer;
    }
    return offset + index * dimension->stride;
}

// Iterates over every `reduce_threads`-th element of the reduced dimensions. Division costs more
// than a load, so within the plane of the two innermost dimensions the offset is updated by
// addition.
struct StridedIterator {
    static constexpr int MAX_STEPS = 1 << 30;  // exceeds the step count of any chunk
    const Dimension* row;
    int ndim, plane_end = 0, columns_per_step, remaining_columns = 0;
    long long first_step, offset, stride;

    __device__ StridedIterator(
        const Dimension* row, int ndim, long long first_step, int lane, int reduce_threads)
        : row(row), ndim(ndim), first_step(first_step) {
        const int rows_per_step = NESTED ? fast_divide(reduce_threads, *row) : 0;
        columns_per_step = reduce_threads - rows_per_step * row->size;
        stride = columns_per_step * row->stride + (NESTED ? rows_per_step * row[1].stride : 0);
        offset = (first_step + lane) * row->stride;
    }

    __device__ __forceinline__ void seek(int step) {
        if (!NESTED || step < plane_end) return;
        const long long index = first_step + step, rows = fast_divide(index, *row);
        const long long planes = fast_divide(rows, row[1]), column = index - rows * row->size;
        offset = column * row->stride + get_offset(rows, row + 1, ndim - 1);
        remaining_columns = clamp_max(row->size - column, MAX_STEPS);
        plane_end = clamp_max((planes + 1) * row[1].size * row->size - first_step, MAX_STEPS);
    }

    __device__ __forceinline__ void advance() {
        offset += stride;
        if (!NESTED || (remaining_columns -= columns_per_step) > 0) return;
        remaining_columns += clamp_max(row->size, MAX_STEPS);
        offset += row[1].stride - row->size * row->stride;
    }
};

// Tree reduction over threads `output_threads` apart, within each group of `group_size` consecutive
// threads. The first `output_threads` threads of a group receive its results.
__device__ __forceinline__ void reduce_across_threads(
    Accumulator (&totals)[OUTPUTS_PER_THREAD], int output_threads, int group_size) {
    int offset = group_size / 2;
#if OUTPUTS_PER_THREAD == 1  // otherwise a group fits in a warp
    __shared__ Accumulator exchange[BLOCK_SIZE];
    const int rank = threadIdx.x & (group_size - 1);
    for (; offset >= output_threads && offset >= 32; offset /= 2) {
        // Each iteration writes slots that no other iteration uses, so one barrier suffices.
        if (rank >= offset && rank < 2 * offset) exchange[threadIdx.x] = totals[0];
        __syncthreads();
        if (rank < offset) accumulate(totals[0], exchange[threadIdx.x + offset]);
    }
#endif
    for (; offset >= output_threads; offset /= 2) {
#pragma unroll
        for (int o = 0; o < OUTPUTS_PER_THREAD; ++o) {
            Accumulator other;
#pragma unroll
            for (int i = 0; i < OUTPUT_WIDTH; ++i)
                other.element[i] = __shfl_down_sync(0xffffffffu, totals[o].element[i], offset);
            accumulate(totals[o], other);
        }
    }
}

// Writes out[split][output]. It uses no atomics, so results are deterministic.
extern "C" __global__ void __launch_bounds__(BLOCK_SIZE, BLOCKS_PER_MULTIPROCESSOR)
    reduce(const char* __restrict__ in, Accumulator* __restrict__ out, const Plan plan) {
    const unsigned output_bits = plan.output_bits, reduce_bits = plan.reduce_bits;
    const int output_threads = 1 << output_bits, reduce_threads = 1 << reduce_bits;
    const int lane = (threadIdx.x >> output_bits) & (reduce_threads - 1);
    const int group = threadIdx.x >> (output_bits + reduce_bits);
    const int output_index = group * output_threads + (threadIdx.x & (output_threads - 1));
    const int outputs_per_pass = BLOCK_SIZE >> reduce_bits;

    const unsigned tile_count = plan.tile_count;
    const unsigned split = blockIdx.x < tile_count ? 0 : blockIdx.x / tile_count;
    const long long first_output =
        (long long)(blockIdx.x - split * tile_count) * (outputs_per_pass * OUTPUTS_PER_THREAD);
    const int output_count =
        clamp_max(plan.output_count - first_output, outputs_per_pass * OUTPUTS_PER_THREAD);
    const long long first_step = split * plan.chunk_size;
    const int step_count = clamp_max(plan.reduced_size - first_step, plan.chunk_size);

    const char* base_pointers[OUTPUTS_PER_THREAD];
    Accumulator totals[OUTPUTS_PER_THREAD];
#pragma unroll
    for (int o = 0; o < OUTPUTS_PER_THREAD; ++o) {
        // An out-of-range thread recomputes the last output and writes nothing.
        const long long output =
            first_output + clamp_max(output_index + o * outputs_per_pass, output_count - 1);
        base_pointers[o] = in + get_offset(output, plan.dimensions, plan.kept_ndim);
#pragma unroll
        for (int i = 0; i < OUTPUT_WIDTH; ++i) totals[o].element[i] = IDENTITY;
    }

    StridedIterator iterator(
        plan.dimensions + plan.kept_ndim, plan.reduced_ndim, first_step, lane, reduce_threads);
#pragma unroll 1
    for (int base_step = lane; base_step < step_count; base_step += UNROLL * reduce_threads) {
        // Issue all loads before using any result.
        Pack packs[UNROLL][OUTPUTS_PER_THREAD];
#pragma unroll
        for (int u = 0; u < UNROLL; ++u, iterator.advance()) {
            const int step = base_step + u * reduce_threads;
            if (step < step_count) iterator.seek(step);
#pragma unroll
            for (int o = 0; o < OUTPUTS_PER_THREAD; ++o) {
#pragma unroll
                for (int i = 0; i < PACK_SIZE; ++i) packs[u][o].element[i] = IDENTITY;
                if (step < step_count)
                    packs[u][o] =
                        *reinterpret_cast<const Pack*>(base_pointers[o] + iterator.offset);
            }
        }
#pragma unroll
        for (int o = 0; o < OUTPUTS_PER_THREAD; ++o) {
            Accumulator partial = transform_pack(packs[0][o]);
#pragma unroll
            for (int u = 1; u < UNROLL; ++u) accumulate(partial, transform_pack(packs[u][o]));
            accumulate(totals[o], partial);
        }
    }

    reduce_across_threads(totals, output_threads, output_threads * reduce_threads);
    if (lane != 0) return;
    if (plan.divisor | plan.apply_sqrt) {
#pragma unroll
        for (int i = 0; i < OUTPUTS_PER_THREAD * OUTPUT_WIDTH; ++i) {
            T& total = totals[i / OUTPUT_WIDTH].element[i % OUTPUT_WIDTH];
            total = plan.apply_sqrt ? sqrt(total) : total / (T)plan.divisor;
        }
    }
    out += split * plan.output_count + first_output + output_index;
#pragma unroll
    for (int o = 0; o < OUTPUTS_PER_THREAD; ++o)
        if (output_index + o * outputs_per_pass < output_count)
            out[o * outputs_per_pass] = totals[o];
}
