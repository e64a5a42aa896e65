/* What every kernel starts with. */
#define STREAMEXEC_DIALECT 2

/* The tokens of a page of the KV cache, and of a block of a prompt.
 *
 * A decode step's activations are [token][feature]. Prefill's are [block][feature][token], so that tokens lie
 * side by side for vectors, warps and tiles. */
#define PAGE 64

/* The fields of `Input` in model.rs. They stay on the device, so every step is the very same graph. */
enum { ID, POSITION, TEMPERATURE, DRAW, FIELDS };

#define ROUND_UP(n, multiple) (((n) + (multiple) - 1) / (multiple) * (multiple))
#define EACH(at, count) UNROLL for (int at = 0; at < (count); at++)
