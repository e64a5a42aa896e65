/* A group has a token, and looks up one of its fields in a table. `side_by_side` is 1 or PAGE. */
KERNEL void embed(const u32 *inputs, i32 field, const void *table, i64 width, i64 side_by_side, float *x) {
    GLOBAL const WEIGHT *row = (GLOBAL const WEIGHT *)table + inputs[GROUP_X * FIELDS + field] * PITCH(width);
    GLOBAL float *own = x + GROUP_X / side_by_side * side_by_side * width + GROUP_X % side_by_side;
    FOR(i, 0, width) own[i * side_by_side] = WEIGHT_AT(row, i) + (field == ID ? 0 : own[i * side_by_side]);
}
