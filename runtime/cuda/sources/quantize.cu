// DynamicQuantizeLinear, in two steps.
// types: float32

// The range of each piece of x, widened to include zero: its largest value, and the negative of its smallest.
extern "C" __global__ void find_ranges(i64 pieces, const T* x, T* ranges, i64 length, i64 count) {
    const i64 piece = row_index();
    if (piece >= pieces) return;
    T high = 0, low = 0;
    FOR_ROW(j, smaller(length, count - piece * length)) {
        high = larger(high, x[piece * length + j]);
        low = larger(low, -x[piece * length + j]);
    }
    high = team_max(high);
    low = team_max(low);
    if (threadIdx.x) return;
    ranges[2 * piece] = high;
    ranges[2 * piece + 1] = low;
}

extern "C" __global__ void quantize(
    i64 pieces, const T* x, const T* ranges, unsigned char* y, T* scale, unsigned char* zero_point, i64 length, i64 count
) {
    const i64 piece = row_index();
    if (piece >= pieces) return;
    T high = 0, low = 0;
    FOR_ROW(j, pieces) {
        high = larger(high, ranges[2 * j]);
        low = larger(low, ranges[2 * j + 1]);
    }
    high = team_max(high);
    low = team_max(low);
    const T step = high + low == 0 ? 1 : (high + low) / 255;
    const unsigned char zero = saturate(rint(low / step), 0, 255);
    FOR_ROW(j, smaller(length, count - piece * length)) {
        y[piece * length + j] = saturate(rint(x[piece * length + j] / step) + zero, 0, 255);
    }
    if (piece || threadIdx.x) return;
    *scale = step;
    *zero_point = zero;
}
