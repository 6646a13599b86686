// Kernels for a window that slides over three spatial axes. Fewer are filled up with leading axes of size 1.
// types: float16 bfloat16 float32 float64

struct Window {
    int input[3], output[3], kernel[3], stride[3], dilation[3], begin[3], end[3];
};

__device__ inline int volume(const int* sizes) { return sizes[0] * sizes[1] * sizes[2]; }

// Calls visit(tap, offset) for each position of the kernel at one output position. The offset is into the input's
// plane; it is PADDING in the padding, and BEYOND where a last window overhangs even that.
enum { PADDING = -1, BEYOND = -2 };

template <class Visit> __device__ inline void for_each_tap(const Window& w, int position, Visit visit) {
    const int z0 = position / (w.output[2] * w.output[1]) * w.stride[0] - w.begin[0];
    const int y0 = position / w.output[2] % w.output[1] * w.stride[1] - w.begin[1];
    const int x0 = position % w.output[2] * w.stride[2] - w.begin[2];
    int tap = 0;
    for (int a = 0, z = z0; a < w.kernel[0]; ++a, z += w.dilation[0]) {
        for (int b = 0, y = y0; b < w.kernel[1]; ++b, y += w.dilation[1]) {
            for (int c = 0, x = x0; c < w.kernel[2]; ++c, x += w.dilation[2]) {
                const bool inside = z >= 0 && z < w.input[0] && y >= 0 && y < w.input[1] && x >= 0 && x < w.input[2];
                const bool padded = z < w.input[0] + w.end[0] && y < w.input[1] + w.end[1] && x < w.input[2] + w.end[2];
                visit(tap++, inside ? (z * w.input[1] + y) * w.input[2] + x : padded ? PADDING : BEYOND);
            }
        }
    }
}

// From [planes, input] to [planes, kernel, output], which turns a convolution into a matrix product.
extern "C" __global__ void unfold(i64 count, const T* x, T* columns, Window w) {
    const i64 i = element_index();
    if (i >= count) return;
    const i64 positions = volume(w.output), plane = i / positions, position = i - plane * positions;
    x += plane * volume(w.input);
    columns += plane * volume(w.kernel) * positions + position;
    for_each_tap(w, position, [&](int tap, int offset) {
        columns[tap * positions] = offset < 0 ? narrow<T>(0) : x[offset];
    });
}

// The reverse, which sums where windows overlap: the second half of a transposed convolution.
extern "C" __global__ void fold(i64 count, const T* columns, const T* bias, T* y, i64 channels, Window w) {
    const i64 i = element_index();
    if (i >= count) return;
    const i64 plane = i / volume(w.input), positions = volume(w.output);
    const int offset = i - plane * volume(w.input);
    const int at[3] = {offset / (w.input[2] * w.input[1]), offset / w.input[2] % w.input[1], offset % w.input[2]};
    // The window that reads this element through one tap along one axis, or -1.
    auto window = [&](int axis, int tap) {
        const int start = at[axis] + w.begin[axis] - tap * w.dilation[axis], index = start / w.stride[axis];
        return start >= 0 && index * w.stride[axis] == start && index < w.output[axis] ? index : -1;
    };
    columns += plane * volume(w.kernel) * positions;
    Wide total = 0;
    for (int a = 0; a < w.kernel[0]; ++a) {
        const int z = window(0, a);
        for (int b = 0; z >= 0 && b < w.kernel[1]; ++b) {
            const int row = window(1, b);
            for (int c = 0; row >= 0 && c < w.kernel[2]; ++c) {
                const int x = window(2, c), tap = (a * w.kernel[1] + b) * w.kernel[2] + c;
                if (x >= 0) total += widen(columns[tap * positions + (z * w.output[1] + row) * w.output[2] + x]);
            }
        }
    }
    y[i] = narrow<T>(bias ? total + widen(bias[plane % channels]) : total);
}

// For groups too narrow to make a useful matrix product, as in a depthwise convolution.
extern "C" __global__ void convolve(
    i64 count, const T* x, const T* weights, const T* bias, T* y, i64 filters, i64 filters_per_group, i64 depth, Window w
) {
    const i64 i = element_index();
    if (i >= count) return;
    const i64 plane = i / volume(w.output), filter = plane % filters;
    x += plane / filters_per_group * depth * volume(w.input);
    weights += filter * depth * volume(w.kernel);
    Wide total = 0;
    for (int channel = 0; channel < depth; ++channel, x += volume(w.input), weights += volume(w.kernel)) {
        for_each_tap(w, i - plane * volume(w.output), [&](int tap, int offset) {
            total += (offset < 0 ? Wide(0) : widen(x[offset])) * widen(weights[tap]);
        });
    }
    y[i] = narrow<T>(bias ? total + widen(bias[filter]) : total);
}

extern "C" __global__ void max_pool(i64 count, const T* x, T* y, Window w) {
    const i64 i = element_index();
    if (i >= count) return;
    const i64 plane = i / volume(w.output);
    x += plane * volume(w.input);
    Wide top = -infinity();
    for_each_tap(w, i - plane * volume(w.output), [&](int, int offset) {
        if (offset >= 0) top = larger(top, widen(x[offset]));
    });
    y[i] = narrow<T>(top);
}

extern "C" __global__ void average_pool(i64 count, const T* x, T* y, Window w, i64 count_padding) {
    const i64 i = element_index();
    if (i >= count) return;
    const i64 plane = i / volume(w.output);
    x += plane * volume(w.input);
    Wide total = 0;
    int counted = 0;
    for_each_tap(w, i - plane * volume(w.output), [&](int, int offset) {
        if (offset >= 0) total += widen(x[offset]);
        counted += offset >= 0 || (count_padding && offset == PADDING);
    });
    y[i] = narrow<T>(total / larger(counted, 1));
}
