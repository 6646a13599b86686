// types: int32 int64

// Notes an index outside [lowest, size) in host memory, where the run finds it when it next waits for the device.
// Threads may race, but each of them reports a true fault of the same node.
extern "C" __global__ void check_indices(
    i64 count, const T* indices, i64 lowest, i64 size, i64 node, volatile i64* fault
) {
    const i64 i = element_index();
    if (i >= count || (lowest <= indices[i] && indices[i] < size) || fault[0]) return;
    fault[1] = indices[i];
    fault[2] = size;
    fault[0] = node;
}
