// One time step of an LSTM in all its directions, with a team for each unit of the state.
// types: float32 float64

// `projected` is [steps, batch, directions, 4, hidden], `y` is [steps, directions, batch, hidden], and the states are
// [directions, batch, hidden]. `recurrent` is the product of the state and the weights if cuBLAS has made it already.
extern "C" __global__ void lstm_step(
    i64 units, const T* projected, const T* weights, const T* recurrent, const T* bias, const int* lengths,
    const T* state, T* next_state, T* cell, T* y, i64 steps, i64 batch, i64 hidden, i64 directions, i64 reversed,
    i64 step
) {
    const i64 unit = row_index();
    if (unit >= units) return;
    const i64 row = unit / hidden, k = unit - row * hidden;
    const int direction = row / batch, entry = row % batch;
    const i64 length = lengths ? smaller((i64)lengths[entry], steps) : steps;
    if (step >= length) {
        if (threadIdx.x) return;
        next_state[unit] = length ? state[unit] : 0;  // a sequence of no steps ends in zeros
        if (!length) cell[unit] = 0;
        return;
    }
    T gates[4] = {};
    if (!recurrent) {
        weights += (direction * 4 * hidden + k) * hidden;
        FOR_ROW(j, hidden) {
            for (int g = 0; g < 4; ++g) gates[g] += weights[g * hidden * hidden + j] * state[row * hidden + j];
        }
        for (int g = 0; g < 4; ++g) gates[g] = team_sum(gates[g]);
    }
    if (threadIdx.x) return;
    const i64 time = direction || reversed ? length - 1 - step : step;
    projected += ((time * batch + entry) * directions + direction) * 4 * hidden + k;
    for (int g = 0; g < 4; ++g) {
        gates[g] += projected[g * hidden];
        if (recurrent) gates[g] += recurrent[(row * 4 + g) * hidden + k];
        if (bias) gates[g] += bias[(direction * 8 + g) * hidden + k] + bias[(direction * 8 + 4 + g) * hidden + k];
    }
    cell[unit] = sigmoid(gates[2]) * cell[unit] + sigmoid(gates[0]) * tanh(gates[3]);
    y[time * units + unit] = next_state[unit] = sigmoid(gates[1]) * tanh(cell[unit]);
}
