KERNEL void count(u64 *total, u64 n) {
    FOR_ALL(i, n) ATOMIC_ADD_U64(total, ((u64)1 << 33) + 0x80000000u);
}
