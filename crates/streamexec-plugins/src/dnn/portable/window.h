/* What convolutions and pooling share. With LAST, channels are last. A 1-D input is an image of one row.
 *
 * `channels` and `filters` are the inputs and outputs of one of `groups`. `pad` is that before an
 * axis, and `end` is where the padding after it ends. Every place on a padded axis fits an i32. */
#define AXIS(a) in_##a, out_##a, window_##a, stride_##a, dilation_##a, pad_##a

#if LAST
#define PLACE(image, channel, channels, pixel, pixels) (((image) * (pixels) + (pixel)) * (channels) + (channel))
#else
#define PLACE(image, channel, channels, pixel, pixels) (((image) * (channels) + (channel)) * (pixels) + (pixel))
#endif
#define INPUT_AT(image, channel, row, column) \
    PLACE(image, channel, groups * channels, (row) * in_x + (column), in_y * in_x)
#define OUTPUT_AT(image, filter, row, column) \
    PLACE(image, filter, groups * filters, (row) * out_x + (column), out_y * out_x)

HELPER float clamped(float v, float least, float most) {
    v = least > v ? least : v;
    return most < v ? most : v;
}

/* The activations. The piecewise linear ones are one function, so that they share a kernel. */
#define ACTIVATED(v) ACTIVATION(v, slope, least, most)
#define ACTIVATION_IS(name, value) HELPER float name(float v, float slope, float least, float most) { return value; }
ACTIVATION_IS(by_lines, clamped(v * (v < 0 ? slope : 1.0f), least, most))
ACTIVATION_IS(by_sigmoid, 1.0f / (1.0f + expf(-v)))
ACTIVATION_IS(by_tanh, tanhf(v))
ACTIVATION_IS(by_silu, v / (1.0f + expf(-v)))
ACTIVATION_IS(by_gelu, 0.5f * v * (1.0f + erff(v * 0.707106781f)))
ACTIVATION_IS(by_hard_swish, v * clamped(v * (1.0f / 6) + 0.5f, 0.0f, 1.0f))
