// The middle of Attention: hide, add the mask and take the softmax, in place.
// types: float32 float64

struct Scores {
    i64 heads, queries, keys, mask_strides[4], first_position, is_causal;
};

// `scores` is [batch, heads, queries, keys]. At most one of the two kinds of mask is given.
extern "C" __global__ void attention_softmax(i64 rows, T* scores, const T* bias, const bool* visible, Scores size) {
    const i64 row = row_index();
    if (row >= rows) return;
    scores += row * size.keys;
    const i64 query = row % size.queries, head = row / size.queries % size.heads, entry = row / size.queries / size.heads;
    const i64 start = entry * size.mask_strides[0] + head * size.mask_strides[1] + query * size.mask_strides[2];
    const T hidden = -infinity();
    T top = hidden, top_added = hidden, total = 0;
    FOR_ROW(j, size.keys) {
        const i64 at = start + j * size.mask_strides[3];
        const bool is_hidden = (size.is_causal && j > query + size.first_position) || (visible && !visible[at]);
        const T added = is_hidden ? hidden : bias ? bias[at] : 0;
        top = larger(top, scores[j] += added);
        top_added = larger(top_added, added);
    }
    top = team_max(top);
    const bool is_blind = team_max(top_added) == hidden;  // only a query that may see no key gets zeros
    FOR_ROW(j, size.keys) total += scores[j] = is_blind ? 0 : exp(scores[j] - top);
    total = team_sum(total);
    FOR_ROW(j, size.keys) scores[j] /= is_blind ? 1 : total;
}
