// Weights of 2, 4 or 8 bits in the layout of MatMulNBits: a row of codes, scales and zero points for each column.
// types: float16 bfloat16 float32

struct Layout {
    i64 bits, block, depth, columns, row_bytes, blocks, zero_bytes;
};

__device__ inline int field(const unsigned char* bytes, i64 index, int bits) {
    return bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

__device__ inline int zero_point(const unsigned char* zeros, i64 column, i64 block, const Layout& w) {
    return zeros ? field(zeros + column * w.zero_bytes, block, w.bits) : 1 << (w.bits - 1);
}

// A thread's share of one sum. It takes a word of codes at a time, and its neighbors the next words.
template <int BITS>
__device__ inline float partial_sum(
    const T* x, const unsigned* words, const T* scales, const unsigned char* zeros, i64 column, const Layout& w
) {
    constexpr int PER_WORD = 32 / BITS;
    float total = 0;
    FOR_ROW(j, (w.depth + PER_WORD - 1) / PER_WORD) {
        const unsigned word = words[j], first = j * PER_WORD, block = first / (unsigned)w.block;
        const int zero = zero_point(zeros, column, block, w);
        const float scale = widen(scales[block]);
#pragma unroll
        for (int place = 0; place < PER_WORD; ++place) {
            const int code = word >> (place * BITS) & ((1 << BITS) - 1);
            if (first + place < w.depth) total += widen(x[first + place]) * ((code - zero) * scale);
        }
    }
    return total;
}

// For a few rows of x. A team makes one element of y, and the teams that share a column are neighbors.
extern "C" __global__ void multiply(
    i64 count, const T* x, const unsigned char* codes, const T* scales, const unsigned char* zeros, const T* bias, T* y,
    Layout w
) {
    const i64 item = row_index(), rows = count / w.columns;
    if (item >= count) return;
    const i64 column = item / rows, row = item % rows;
    const unsigned* words = (const unsigned*)(codes + column * w.row_bytes);
    x += row * w.depth;
    scales += column * w.blocks;
    const float total = team_sum(
        w.bits == 2   ? partial_sum<2>(x, words, scales, zeros, column, w)
        : w.bits == 4 ? partial_sum<4>(x, words, scales, zeros, column, w)
                      : partial_sum<8>(x, words, scales, zeros, column, w)
    );
    if (threadIdx.x == 0) y[row * w.columns + column] = narrow<T>(bias ? total + widen(bias[column]) : total);
}

// The chosen columns, or all of them, as rows of y. One that is out of range gives zeros.
extern "C" __global__ void unpack(
    i64 count, const i64* chosen, const unsigned char* codes, const T* scales, const unsigned char* zeros, T* y, Layout w
) {
    const i64 i = element_index();
    if (i >= count) return;
    const i64 row = i / w.depth, place = i - row * w.depth, block = place / w.block;
    i64 column = chosen ? chosen[row] : row;
    column += column < 0 ? w.columns : 0;
    float weight = 0;
    if (column >= 0 && column < w.columns) {
        const int code = field(codes + column * w.row_bytes, place, w.bits);
        weight = (code - zero_point(zeros, column, block, w)) * widen(scales[column * w.blocks + block]);
    }
    y[i] = narrow<T>(weight);
}
