// Kernels that combine along one axis of a contiguous array, seen as [outer, length, inner].
// types: float16 bfloat16 float32 float64

__device__ inline i64 row_start(i64 row, i64 length, i64 inner) {
    return inner == 1 ? row * length : row / inner * length * inner + row % inner;
}

extern "C" __global__ void softmax(i64 rows, const T* x, T* y, i64 length, i64 inner, i64 logarithmic) {
    const i64 row = row_index();
    if (row >= rows) return;
    x += row_start(row, length, inner);
    y += row_start(row, length, inner);
    Wide top = -infinity(), total = 0;
    FOR_ROW(j, length) top = larger(top, widen(x[j * inner]));
    top = team_max(top);
    FOR_ROW(j, length) total += exp(widen(x[j * inner]) - top);
    total = team_sum(total);
    const Wide log_total = log(total);
    FOR_ROW(j, length) {
        const Wide shifted = widen(x[j * inner]) - top;
        y[j * inner] = narrow<T>(logarithmic ? shifted - log_total : exp(shifted) / total);
    }
}

enum Reduction { SUM, MEAN, SUM_SQUARE, L1, L2, MAX, MIN };

extern "C" __global__ void reduce(i64 rows, const T* x, T* y, i64 length, i64 inner, i64 kind) {
    const i64 row = row_index();
    if (row >= rows) return;
    x += row_start(row, length, inner);
    Wide result;
    if (kind == MAX || kind == MIN) {
        const Wide sign = kind == MAX ? 1 : -1;
        result = -infinity();
        FOR_ROW(j, length) result = larger(result, sign * widen(x[j * inner]));
        result = sign * team_max(result);
    } else {
        result = 0;
        FOR_ROW(j, length) {
            const Wide item = widen(x[j * inner]);
            result += kind == SUM_SQUARE || kind == L2 ? item * item : kind == L1 ? fabs(item) : item;
        }
        result = team_sum(result);
        result = kind == MEAN ? result / length : kind == L2 ? sqrt(result) : result;
    }
    if (threadIdx.x == 0) y[row] = narrow<T>(result);
}

// Layer, RMS, instance and group normalization. The scale and the bias start over every `period` rows, and each of
// their elements covers `run` neighbors.
extern "C" __global__ void normalize(
    i64 rows, const T* x, const T* scale, const T* bias, T* y, i64 length, i64 period, i64 run, double epsilon,
    i64 centered
) {
    const i64 row = row_index();
    if (row >= rows) return;
    x += row * length;
    y += row * length;
    Wide mean = 0, squares = 0;
    if (centered) {
        FOR_ROW(j, length) mean += widen(x[j]);
        mean = team_sum(mean) / length;
    }
    FOR_ROW(j, length) squares += (widen(x[j]) - mean) * (widen(x[j]) - mean);
    const Wide factor = 1 / sqrt(team_sum(squares) / length + (Wide)epsilon);
    const i64 first = period == 1 ? 0 : row % period * (length / run);
    FOR_ROW(j, length) {
        const i64 k = first + (run == 1 ? j : j / run);
        const Wide scaled = (widen(x[j]) - mean) * factor * widen(scale[k]);
        y[j] = narrow<T>(bias ? scaled + widen(bias[k]) : scaled);
    }
}

extern "C" __global__ void batch_normalize(
    i64 count, const T* x, const T* scale, const T* bias, const T* mean, const T* variance, T* y, i64 channels, i64 run,
    double epsilon
) {
    const i64 i = element_index();
    if (i >= count) return;
    const i64 k = i / run % channels;
    const Wide factor = widen(scale[k]) / sqrt(widen(variance[k]) + (Wide)epsilon);
    y[i] = narrow<T>((widen(x[i]) - widen(mean[k])) * factor + widen(bias[k]));
}
