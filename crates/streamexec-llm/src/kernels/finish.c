/* The epilogue of a prefill matmul that BLAS has done. A group has one output of a block. */
KERNEL void finish(const float *sums, const float *bias, i32 how, i64 outputs, float *y) {
    float own = bias ? bias[GROUP_X] : 0;
    GLOBAL const float *in = sums + (GROUP_Y * GROUPS_X + GROUP_X) * PAGE;
    FINISH(how, FOR(j, 0, PAGE), y[(GROUP_Y * outputs + GROUP_X) * PAGE + j], in[j] + own)
}

/* The same for a decode step. A group has a token, and with a gate its sums are twice its outputs. */
KERNEL void finish_step(const float *sums, const float *bias, i32 how, i64 outputs, float *y) {
    GLOBAL const float *in = sums + GROUP_X * outputs * (how == GATE ? 2 : 1);
    if (bias) { FINISH(how, FOR(i, 0, outputs), y[GROUP_X * outputs + i], in[i] + bias[i]) }
    else { FINISH(how, FOR(i, 0, outputs), y[GROUP_X * outputs + i], in[i]) }
    if (how == GATE) FOR(i, 0, outputs) y[GROUP_X * outputs + i] *= in[outputs + i];
}
