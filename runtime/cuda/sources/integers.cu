// The steps around cuBLAS's product of signed bytes.
// types: int8 uint8

// Moves either kind of byte into the signed range. A zero point moves along, so differences stay the same.
__device__ inline int as_signed(T x) { return T(-1) > 0 ? x - 128 : x; }

// Copies each row as signed bytes, padded with zeros to `padded`, and notes its sum and its zero point.
extern "C" __global__ void pack_rows(
    i64 rows, const T* x, const T* zero_points, i64 zero_stride, signed char* packed, int* notes, i64 length, i64 padded
) {
    const i64 row = row_index();
    if (row >= rows) return;
    int total = 0;
    FOR_ROW(j, padded) {
        const int item = j < length ? as_signed(x[row * length + j]) : 0;
        packed[row * padded + j] = item;
        total += item;
    }
    total = team_sum(total);
    if (threadIdx.x) return;
    notes[2 * row] = total;
    notes[2 * row + 1] = as_signed(zero_points ? zero_points[row * zero_stride] : T(0));
}

// Turns sums of a * b into sums of (a - a0) * (b - b0). Unsigned arithmetic wraps, as the operator's does.
extern "C" __global__ void subtract_zero_points(
    i64 count, const unsigned* products, const unsigned* row_notes, const unsigned* column_notes, unsigned* y,
    i64 columns, i64 padded_columns, i64 length
) {
    const i64 i = element_index();
    if (i >= count) return;
    const i64 row = i / columns, column = i - row * columns;
    const unsigned *a = row_notes + 2 * row, *b = column_notes + 2 * column;
    y[i] = products[row * padded_columns + column] - a[1] * b[0] - b[1] * a[0] + (unsigned)length * a[1] * b[1];
}
