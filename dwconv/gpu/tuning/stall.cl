// Keeps a device busy while the host queues the work that is to be timed.

kernel void stall(global float *result, int turns) {
    float value = 0;
    for (int turn = 0; turn < turns; turn++) value = value * value + 0.1f;
    if (get_global_id(0) == 0) *result = value;
}
