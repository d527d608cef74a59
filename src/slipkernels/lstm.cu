// The LSTM recurrence, given `projections`: the product of the inputs and the input weights.
// _lstm_plan.py defines T (the element type) and ROWS_PER_THREAD (sequences per thread).

// A unit's gates i, f, o and g, or the outputs of four units.
struct alignas(16) Quad {
    T element[4];
};

struct Sizes {
    long long batch_size, step_count, hidden_size;
    long long output_stride, cell_stride;  // between initial states; 0 if all sequences share one
    long long outputs_stride;  // between the outputs of consecutive sequences
};

// Thread t has unit t % units, row t / units % rows, and slice t / units / rows of the product.
struct Tiling {
    long long units, rows, slices;
    long long blocks_per_group;  // a group's blocks together hold all the weights
    long long group_count;  // each group processes rows * ROWS_PER_THREAD sequences at a time
    long long pitch;  // quads between consecutive rows of outputs
};

__device__ __forceinline__ T sigmoid(T z) { return 1 / (1 + exp(-z)); }

// Updates the cell and returns the output.
__device__ __forceinline__ T update_state(const Quad& gates, T& cell) {
    cell = sigmoid(gates.element[1]) * cell + sigmoid(gates.element[0]) * tanh(gates.element[3]);
    return sigmoid(gates.element[2]) * tanh(cell);
}

__device__ __forceinline__ Quad load_gates(const T* base, long long stride) {
    return {{base[0], base[stride], base[2 * stride], base[3 * stride]}};
}

__device__ __forceinline__ void add_scaled(Quad& total, const Quad& term, T factor = 1) {
#pragma unroll
    for (int i = 0; i < 4; ++i) total.element[i] += term.element[i] * factor;
}

// The block sets destination[i] = load(i) for i < count, with eight loads in flight per thread.
template <class Value, class Load>
__device__ __forceinline__ void fill_shared(Value* destination, int count, Load load) {
    for (int first = threadIdx.x; first < count; first += 8 * BLOCK_SIZE) {
        Value values[8];
#pragma unroll
        for (int n = 0; n < 8; ++n)
            values[n] = load(first + n * BLOCK_SIZE < count ? first + n * BLOCK_SIZE : first);
#pragma unroll
        for (int n = 0; n < 8; ++n)
            if (first + n * BLOCK_SIZE < count) destination[first + n * BLOCK_SIZE] = values[n];
    }
}

// Barrier across blocks: waits until `counter` reaches `count`, and makes the earlier writes of
// those blocks visible. A cooperative launch keeps all blocks resident, so this cannot deadlock.
__device__ __forceinline__ void sync_group(unsigned long long* counter, unsigned long long count) {
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        for (auto arrived = atomicAdd(counter, 1ULL) + 1; arrived < count;)
            arrived = atomicAdd(counter, 0ULL);
        __threadfence();
    }
    __syncthreads();
}

// Runs all steps in one launch. A block keeps its units' weights in shared memory and its cells in
// registers. The blocks of a group exchange outputs through `exchange_buffers`. Those and
// `barrier_counters` must be zeroed, and are unused if a group has one block. `outputs` and the
// initial states may be null.
extern "C" __global__ void __launch_bounds__(BLOCK_SIZE, 1) run_all_steps(
    const T* __restrict__ projections, const T* __restrict__ weights, const T* __restrict__ bias,
    const T* __restrict__ initial_output, const T* __restrict__ initial_cell, T* outputs,
    T* last_output, T* last_cell, const Sizes sizes, Quad* exchange_buffers,
    unsigned long long* barrier_counters, const Tiling tiling) {
    const int hidden_size = sizes.hidden_size, quad_count = (hidden_size + 3) / 4;
    const int pitch = tiling.pitch;
    const int units = tiling.units, rows = tiling.rows, slices = tiling.slices;
    const int blocks_per_group = tiling.blocks_per_group, group = blockIdx.x / blocks_per_group;
    const int first_unit = blockIdx.x % blocks_per_group * units;
    const int tile_rows = rows * ROWS_PER_THREAD;
    const int local_unit = threadIdx.x % units, unit = first_unit + local_unit;
    const int local_row = threadIdx.x / units % rows, slice = threadIdx.x / units / rows;
    const bool is_active = slice < slices && unit < hidden_size;

    extern __shared__ Quad shared[];
    Quad* const block_weights = shared;  // [4][quad_count][units]
    Quad* const previous = block_weights + 4 * quad_count * units;  // [tile_rows][pitch]
    Quad* const partials = previous + tile_rows * pitch;  // [ROWS_PER_THREAD][BLOCK_SIZE]

    fill_shared(block_weights, 4 * quad_count * units, [&](int i) {
        const int column = first_unit + i % units;
        const int k = i / units % quad_count * 4 + i / units / quad_count;
        const bool is_in_bounds = k < hidden_size && column < hidden_size;
        const Quad loaded =
            load_gates(weights + (is_in_bounds ? 4LL * k * hidden_size + column : 0), hidden_size);
        return is_in_bounds ? loaded : Quad{};
    });
    const Quad unit_bias = is_active ? load_gates(bias + unit, hidden_size) : Quad{};
    unsigned long long barrier_count = 0;

    for (long long first_row = group * tile_rows; first_row < sizes.batch_size;
         first_row += tiling.group_count * tile_rows) {
        const long long remaining_rows = sizes.batch_size - first_row;
        fill_shared(reinterpret_cast<T*>(previous), tile_rows * pitch * 4, [&](int i) {
            const int row = i / (pitch * 4), k = i % (pitch * 4);
            const bool has_initial = initial_output && row < remaining_rows && k < hidden_size;
            return has_initial ? initial_output[(first_row + row) * sizes.output_stride + k] : 0;
        });
        // The slices divide among themselves the rows whose product they computed together.
        const auto get_row = [&](int n) { return (slice + n * slices) * rows + local_row; };
        const auto owns_row = [&](int n) {
            return is_active && slice + n * slices < ROWS_PER_THREAD && get_row(n) < remaining_rows;
        };
        T cells[ROWS_PER_THREAD];
#pragma unroll
        for (int n = 0; n < ROWS_PER_THREAD; ++n) {
            const bool has_initial = initial_cell && owns_row(n);
            cells[n] =
                has_initial ? initial_cell[(first_row + get_row(n)) * sizes.cell_stride + unit] : 0;
        }
        __syncthreads();

        for (long long step = 0; step < sizes.step_count; ++step) {
            // These loads overlap with the matrix product.
            Quad gates[ROWS_PER_THREAD] = {};
#pragma unroll
            for (int n = 0; n < ROWS_PER_THREAD; ++n) {
                const long long position = (first_row + get_row(n)) * sizes.step_count + step;
                if (owns_row(n))
                    gates[n] =
                        load_gates(projections + position * 4 * hidden_size + unit, hidden_size);
            }

            Quad sums[ROWS_PER_THREAD] = {};
#pragma unroll 2
            for (int quad = is_active ? slice : quad_count; quad < quad_count; quad += slices) {
                Quad factors[4];
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    factors[i] = block_weights[(i * quad_count + quad) * units + local_unit];
#pragma unroll
                for (int r = 0; r < ROWS_PER_THREAD; ++r) {
                    const Quad terms = previous[(r * rows + local_row) * pitch + quad];
#pragma unroll
                    for (int i = 0; i < 4; ++i) add_scaled(sums[r], factors[i], terms.element[i]);
                }
            }
#pragma unroll
            for (int r = 0; r < ROWS_PER_THREAD; ++r)
                partials[r * BLOCK_SIZE + threadIdx.x] = sums[r];
            __syncthreads();

            // Double buffering: a block that is one step ahead overwrites no unread output.
            const long long buffer_offset = (2 * group + barrier_count % 2) * tile_rows * pitch;
            Quad* const next = blocks_per_group == 1 ? previous : exchange_buffers + buffer_offset;
            const bool is_last = step == sizes.step_count - 1;
#pragma unroll
            for (int n = 0; n < ROWS_PER_THREAD; ++n) {
                if (!owns_row(n)) continue;
                const Quad* partial =
                    partials + (slice + n * slices) * BLOCK_SIZE + local_row * units + local_unit;
                add_scaled(gates[n], unit_bias);
                for (int s = 0; s < slices; ++s) add_scaled(gates[n], partial[s * rows * units]);
                const T output = update_state(gates[n], cells[n]);
                const long long row = first_row + get_row(n);
                if (outputs)
                    outputs[row * sizes.outputs_stride + step * hidden_size + unit] = output;
                if (!is_last) next[get_row(n) * pitch + unit / 4].element[unit % 4] = output;
                if (is_last) last_output[row * hidden_size + unit] = output;
                if (is_last) last_cell[row * hidden_size + unit] = cells[n];
            }
            if (blocks_per_group > 1 && !is_last) {
                sync_group(barrier_counters + group, ++barrier_count * blocks_per_group);
                fill_shared(previous, tile_rows * pitch,
                            [&](int i) { return exchange_buffers[buffer_offset + i]; });
            }
            __syncthreads();
        }
    }
}

// Runs one step with one thread per unit. `recurrent_projection` is the product of the previous
// outputs and their weights, from cuBLAS, or null if those outputs are zero. `initial_cell` may
// alias `last_cell`.
extern "C" __global__ void __launch_bounds__(BLOCK_SIZE) run_one_step(
    const T* __restrict__ projections, const T* __restrict__ recurrent_projection,
    const T* __restrict__ bias, const T* initial_cell, T* outputs, T* last_output, T* last_cell,
    const Sizes sizes, const long long step) {
    const long long index = (long long)blockIdx.x * BLOCK_SIZE + threadIdx.x;
    const long long hidden_size = sizes.hidden_size;
    if (index >= sizes.batch_size * hidden_size) return;
    const long long row = index / hidden_size, unit = index - row * hidden_size;
    Quad gates = load_gates(
        projections + (row * sizes.step_count + step) * 4 * hidden_size + unit, hidden_size);
    add_scaled(gates, load_gates(bias + unit, hidden_size));
    if (recurrent_projection)
        add_scaled(
            gates, load_gates(recurrent_projection + row * 4 * hidden_size + unit, hidden_size));
    T cell = initial_cell ? initial_cell[step ? index : row * sizes.cell_stride + unit] : 0;
    const T output = update_state(gates, cell);
    last_cell[index] = cell;
    last_output[index] = output;
    if (outputs) outputs[row * sizes.outputs_stride + step * hidden_size + unit] = output;
}
