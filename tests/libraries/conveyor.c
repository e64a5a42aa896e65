// An asynchronous backend in C99, written against the header alone: two devices that are peers,
// with a thread for each stream. It compiles portable source with cc.
//
// Its attributes tell tests how many handles are alive, and what it has been told. A launch with
// dynamic shared memory fails when it runs, and so does any while CONVEYOR_FAILS is set.

#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "streamexec.h"

// The first header has neither flag.
#ifdef SX_HAS_F64
#define WIDE_TYPES (SX_HAS_F64 | SX_HAS_ATOMICS_64)
#else
#define WIDE_TYPES 0
#endif

// Unoptimised kernels compile sooner. A test that runs a real model defines this.
#ifndef KERNEL_OPTIONS
#define KERNEL_OPTIONS ""
#endif

enum { MEMORY = 1 << 30, MAX_ARGUMENTS = 64, MAX_KERNELS = 16 };

// One lock guards every queue and counter.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static long handles, resets;
static char last_open[200];

#define LOCKED(statement) do { \
    pthread_mutex_lock(&lock); statement; pthread_mutex_unlock(&lock); \
} while (0)

static void *zeroed(size_t size) {
    void *bytes = calloc(1, size);
    if (!bytes) abort();
    return bytes;
}

static void *new_handle(size_t size) {
    LOCKED(handles++);
    return zeroed(size);
}

static void free_handle(void *handle) {
    free(handle);
    LOCKED(handles--);
}

#define FAIL(kind, text) do { \
    static const sx_error error = {.size = sizeof error, .code = kind, .message = text}; \
    return &error; \
} while (0)

static const char *value_of(const char *const *pairs, const char *key) {
    for (; pairs && *pairs; pairs += 2)
        if (!strcmp(pairs[0], key)) return pairs[1];
    return "";
}

// The platform

struct sx_executor { size_t used; bool reaches_peer; const sx_platform *platform; };
struct sx_memory { char *bytes; size_t counted; };

static const sx_error *create_platform(const sx_backend *backend, sx_platform **out) {
    (void)backend;
    *out = new_handle(1);
    return NULL;
}

static void destroy_platform(sx_platform *platform) { free_handle(platform); }

static void reset(sx_platform *platform) {
    (void)platform;
    LOCKED(resets++);
}

static const sx_error *describe(sx_platform *platform, const sx_describe *request) {
    static const char *const formats[] = {"portable", NULL};
    char state[300];
    const char *colour = value_of(request->options, "colour");
    const char *const attributes[] = {"state", state, "colour", colour, NULL};
    sx_device device = {
        .size = sizeof device, .name = "conveyor", .memory_bytes = MEMORY, .kind = SX_KIND_SIMULATED,
        .flags = SX_NUMA_NODE_KNOWN | SX_TIMING | SX_PRIORITIES | SX_COPY_2D | SX_MAPPING |
                 SX_CONCURRENT_WRITES | SX_SPLITTING | WIDE_TYPES,
        .formats = formats, .attributes = attributes, .max_fill_pattern = 16, .max_shared_bytes = 1024,
#ifdef FEW_GROUPS
        .max_groups = {3, 3, 3},
#endif
    };
    (void)platform;
    if (!strcmp(colour, "plaid")) FAIL(SX_ERROR_INVALID_ARGUMENT, "plaid is no colour");
    LOCKED(snprintf(state, sizeof state, "%ld handles, %ld resets, %s", handles, resets, last_open));
    for (device.numa_node = 0; device.numa_node < 2; device.numa_node++)
        request->add(request->context, &device);
    return NULL;
}

static const sx_error *can_access_peer(sx_platform *platform, const sx_device *device,
                                       const sx_device *peer, bool *can) {
    (void)platform;
    *can = device->ordinal != peer->ordinal;
    return NULL;
}

static const sx_error *open_device(sx_platform *platform, const sx_open *request, sx_executor **out) {
    *out = new_handle(sizeof **out);
    (*out)->platform = platform;
    LOCKED(snprintf(last_open, sizeof last_open, "device %zu %.20s %.20s limit %llu wait %llu",
                    request->device->ordinal, value_of(request->platform_options, "colour"),
                    value_of(request->options, "pace"), (unsigned long long)request->memory_limit,
                    (unsigned long long)request->wait));
    return NULL;
}

static void close_device(sx_executor *executor) { free_handle(executor); }

static const sx_error *enable_peer_access(sx_executor *executor, sx_executor *peer) {
    if (executor->platform != peer->platform) FAIL(SX_ERROR_UNSUPPORTED, "they are strangers");
    LOCKED(executor->reaches_peer = true);
    return NULL;
}

static bool copies_with(sx_executor *executor, sx_executor *other) {
    bool enabled;
    LOCKED(enabled = executor->reaches_peer);
    return enabled && executor->platform == other->platform;
}

// Memory

static const sx_error *allocate_host(sx_executor *executor, const sx_allocate *request,
                                     sx_memory **out, void **host) {
    (void)executor;
    if (posix_memalign(host, request->alignment, request->bytes)) FAIL(SX_ERROR_OUT_OF_MEMORY, "full");
    *out = new_handle(sizeof **out);
    (*out)->bytes = memset(*host, 0, request->bytes);
    return NULL;
}

static const sx_error *allocate(sx_executor *executor, const sx_allocate *request, sx_memory **out,
                                void **host) {
    void *hidden;
    const sx_error *error = allocate_host(executor, request, out, &hidden);
    (void)host;
    if (!error) LOCKED(executor->used += (*out)->counted = request->bytes);
    return error;
}

static void deallocate(sx_executor *executor, sx_memory *memory) {
    LOCKED(executor->used -= memory->counted);
    free(memory->bytes);
    free_handle(memory);
}

static bool free_memory(sx_executor *executor, uint64_t *bytes) {
    LOCKED(*bytes = MEMORY - executor->used);
    return true;
}

static const sx_error *map(sx_executor *executor, const sx_map *request, void **host) {
    (void)executor;
    *host = request->memory->bytes + request->offset;
    return NULL;
}

// Streams and events

typedef void entry(const int64_t *place, const uint64_t *arguments);

typedef struct waker { void (*wake)(void *); void *context; struct waker *next; } waker;

// The runtime, the queue that completes it and each queue that waits for it have a reference.
struct sx_event { int references; bool done; uint64_t time; waker *wakers; };

typedef struct task {
    enum { COPY, FILL, LAUNCH, SIGNAL, WAIT } kind;
    uint64_t sequence;
    const char *from;
    char *to;
    size_t width, rows, from_pitch, to_pitch;
    entry *code;
    uint32_t groups[3];
    uint64_t data[MAX_ARGUMENTS];
    sx_event *event;
    struct task *next;
} task;

struct sx_stream {
    pthread_t thread;
    pthread_cond_t queued;
    const sx_monitor *monitor;
    task *first, **last;
    bool closing;
};

static void destroy_event(sx_event *event) {
    int left;
    LOCKED(left = --event->references);
    if (!left) free_handle(event);
}

static const sx_error *wait_event(sx_event *event) {
    LOCKED(while (!event->done) pthread_cond_wait(&progress, &lock));
    return NULL;
}

static void complete(sx_event *event) {
    struct timespec now;
    waker *due;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->time = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    LOCKED(event->done = true; due = event->wakers; pthread_cond_broadcast(&progress));
    while (due) {
        waker *next = due->next;
        due->wake(due->context);
        free(due);
        due = next;
    }
}

static const sx_error *run(const task *t) {
    int64_t at[6] = {0, 0, 0, t->groups[0], t->groups[1], t->groups[2]};
    for (size_t row = 0; t->kind != LAUNCH && row < t->rows; row++) {
        const void *from = t->kind == COPY ? t->from + row * t->from_pitch : (const void *)t->data;
        memcpy(t->to + row * t->to_pitch, from, t->width);
    }
    if (t->kind == LAUNCH && !t->code) FAIL(SX_ERROR_FAILED, "the belt jammed");
    for (at[2] = 0; at[2] < at[5]; at[2]++)
        for (at[1] = 0; at[1] < at[4]; at[1]++)
            for (at[0] = 0; at[0] < at[3]; at[0]++) t->code(at, t->data);
    return NULL;
}

static void *serve(void *argument) {
    sx_stream *stream = argument;
    for (;;) {
        task *t;
        const sx_error *error;
        pthread_mutex_lock(&lock);
        while (!stream->first && !stream->closing) pthread_cond_wait(&stream->queued, &lock);
        if ((t = stream->first) && !(stream->first = t->next)) stream->last = &stream->first;
        pthread_mutex_unlock(&lock);
        if (!t) return NULL;
        if (t->kind == SIGNAL) complete(t->event);
        else if (t->kind == WAIT) wait_event(t->event);
        else if (stream->monitor->admits(stream->monitor, t->sequence) && (error = run(t)))
            stream->monitor->fail(stream->monitor, t->sequence, error);
        if (t->event) destroy_event(t->event);
        free(t);
    }
}

static const sx_error *push(sx_stream *stream, task given) {
    task *t = zeroed(sizeof *t);
    *t = given;
    pthread_mutex_lock(&lock);
    if (t->event) t->event->references++;
    *stream->last = t, stream->last = &t->next;
    pthread_cond_signal(&stream->queued);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static const sx_error *create_stream(sx_executor *executor, const sx_create_stream *request,
                                     sx_stream **out) {
    sx_stream *stream = *out = new_handle(sizeof *stream);
    (void)executor;
    stream->monitor = request->monitor, stream->last = &stream->first;
    pthread_cond_init(&stream->queued, NULL);
    if (!pthread_create(&stream->thread, NULL, serve, stream)) return NULL;
    free_handle(stream);
    FAIL(SX_ERROR_DRIVER, "no thread could be started");
}

static void destroy_stream(sx_stream *stream) {
    LOCKED(stream->closing = true; pthread_cond_signal(&stream->queued));
    pthread_join(stream->thread, NULL);
    pthread_cond_destroy(&stream->queued);
    free_handle(stream);
}

static const sx_error *copy(sx_stream *stream, const sx_copy *c) {
    return push(stream, (task){
        .kind = COPY, .sequence = c->sequence, .width = c->width, .rows = c->rows,
        .from = c->source_host ? c->source_host : c->source->bytes + c->source_offset,
        .to = c->target_host ? c->target_host : c->target->bytes + c->target_offset,
        .from_pitch = c->source_pitch, .to_pitch = c->target_pitch,
    });
}

static const sx_error *fill(sx_stream *stream, const sx_fill *c) {
    task t = {
        .kind = FILL, .sequence = c->sequence, .to = c->target->bytes + c->offset,
        .width = c->pattern_len, .to_pitch = c->pattern_len, .rows = c->len / c->pattern_len,
    };
    memcpy(t.data, c->pattern, c->pattern_len);
    return push(stream, t);
}

static const sx_error *launch(sx_stream *stream, const sx_launch *c) {
    task t = {.kind = LAUNCH, .sequence = c->sequence};
    if (!c->shared_bytes && !getenv("CONVEYOR_FAILS")) memcpy(&t.code, &c->kernel, sizeof t.code);
    memcpy(t.groups, c->groups, sizeof t.groups);
    for (size_t at = 0; at < c->argument_count; at++) {
        const sx_argument *argument = SX_ARGUMENT(c, at);
        char *start = argument->memory ? argument->memory->bytes + argument->offset : NULL;
        if (argument->kind == SX_ARGUMENT_VALUE) memcpy(t.data + at, argument->value, argument->len);
        else memcpy(t.data + at, &start, sizeof start);
    }
    return push(stream, t);
}

static const sx_error *record(sx_stream *stream, const sx_record *request, sx_event **out) {
    (void)request;
    *out = new_handle(sizeof **out);
    (*out)->references = 1;
    return push(stream, (task){.kind = SIGNAL, .event = *out});
}

static const sx_error *wait_for(sx_stream *stream, sx_event *event) {
    return push(stream, (task){.kind = WAIT, .event = event});
}

static const sx_error *query_event(sx_event *event, bool *done) {
    LOCKED(*done = event->done);
    return NULL;
}

static bool notify_event(sx_event *event, void (*wake)(void *), void *context) {
    waker *w = zeroed(sizeof *w);
    bool done;
    w->wake = wake, w->context = context;
    LOCKED(if (!(done = event->done)) { w->next = event->wakers; event->wakers = w; });
    if (done) free(w);
    return !done;
}

static const sx_error *elapsed(sx_event *earlier, sx_event *later, uint64_t *nanoseconds) {
    *nanoseconds = later->time > earlier->time ? later->time - earlier->time : 0;
    return NULL;
}

// Modules

// A group is one member, and a launch's groups run one after another, so atomics are plain.
static const char prelude[] =
    "typedef unsigned char sx_u8; typedef signed char sx_i8; typedef unsigned short sx_u16;\n"
    "typedef short sx_i16; typedef unsigned sx_u32; typedef int sx_i32; typedef float sx_f32;\n"
    "typedef unsigned long long sx_u64; typedef long long sx_i64; typedef double sx_f64;\n"
    "typedef struct { sx_u16 bits; } sx_f16; typedef struct { sx_u16 bits; } sx_bf16;\n"
    "#define GLOBAL\n#define SHARED\n#define SX_PTR\n#define CONSTANT static const\n"
    "#define HELPER static inline\n#define SX_MEMBER 0\n#define SX_MEMBERS 1\n"
    "#define GROUP_X sx_at[0]\n#define GROUP_Y sx_at[1]\n#define GROUP_Z sx_at[2]\n"
    "#define GROUPS_X sx_at[3]\n#define GROUPS_Y sx_at[4]\n#define GROUPS_Z sx_at[5]\n"
    "#define SX_BARRIER() ((void)0)\n#define SX_LOOP\n#define SX_LOOP_SUM(name)\n"
    "#define SX_LOOP_MAX(name)\n#define SX_SUM(type, x) (x)\n#define SX_MAX(type, x) (x)\n"
    "#define SX_SET(p, v, to) ({ __auto_type sx_p = (p); __typeof__(*sx_p + 0) sx_v = (v), "
    "sx_was = *sx_p; *sx_p = (to); sx_was; })\n"
    "#define SX_ATOMIC(operation, p, v) SX_SET(p, v, SX_DO_##operation)\n"
    "#define SX_DO_add sx_was + sx_v\n#define SX_DO_and sx_was & sx_v\n"
    "#define SX_DO_or sx_was | sx_v\n#define SX_DO_xor sx_was ^ sx_v\n#define SX_DO_xchg sx_v\n"
    "#define SX_DO_min MIN(sx_was, sx_v)\n#define SX_DO_max MAX(sx_was, sx_v)\n"
    "#define SX_ATOMIC_CAS(p, expected, v) SX_SET(p, v, sx_was == (expected) ? sx_v : sx_was)\n"
    "#define SX_ATOMIC_ADD_F32(p, v) SX_ATOMIC(add, p, v)\n"
    "#define SX_ATOMIC_ADD_U64(p, v) SX_ATOMIC(add, p, v)\n"
    "#define INFINITY __builtin_inff()\n#define NAN __builtin_nanf(\"\")\n"
    "HELPER sx_u32 f32_bits(float x) { sx_u32 y; __builtin_memcpy(&y, &x, 4); return y; }\n"
    "HELPER float f32_from_bits(sx_u32 x) { float y; __builtin_memcpy(&y, &x, 4); return y; }\n"
    "float expf(float), tanhf(float), logf(float), sqrtf(float), sinf(float), cosf(float),\n"
    "fabsf(float), floorf(float), ceilf(float), erff(float), powf(float, float),\n"
    "fminf(float, float), fmaxf(float, float), fmaf(float, float, float);\n"
    "#define rsqrtf(x) (1.0f / sqrtf(x))\n";

struct sx_module { void *library; char *names[MAX_KERNELS + 1]; size_t count; char line[16384]; };

static const char *head(void *context, const char *kernel, const char *const *parameters,
                        const char *const *names) {
    sx_module *module = context;
    FILE *line = fmemopen(module->line, sizeof module->line, "w");
    if (module->count < MAX_KERNELS) module->names[module->count++] = strdup(kernel);
    fprintf(line, "void entry_%s(const sx_i64 *sx_at, const sx_u64 *sx_data) { char sx_scope;", kernel);
    for (int at = 0; names[at]; at++)
        fprintf(line, "%s; __builtin_memcpy(&%s, sx_data + %d, sizeof %s);", parameters[at],
                names[at], at, names[at]);
    fclose(line);
    return module->line;
}

static void *find(sx_module *module, const char *kernel) {
    char symbol[300];
    snprintf(symbol, sizeof symbol, "entry_%s", kernel);
    return dlsym(module->library, symbol);
}

static void destroy_module(sx_module *module) {
    if (module->library) dlclose(module->library);
    while (module->count) free(module->names[--module->count]);
    free_handle(module);
}

typedef struct { sx_error error; char log[8192]; } complaint;

static void release(const sx_error *error) { free_handle((void *)error); }

static const sx_error *load(sx_executor *executor, const sx_source *source, sx_module **out) {
    sx_module *module = new_handle(sizeof *module);
    complaint *why = new_handle(sizeof *why);
    char path[] = "/tmp/conveyor-XXXXXX", command[200];
    FILE *file = fdopen(mkstemp(path), "w");
    size_t kept = 0;
    (void)executor;
    why->error = (sx_error){.size = sizeof(sx_error), .code = SX_ERROR_COMPILE,
                            .message = "cc refused", .log = why->log, .release = release};
    if (!file) abort();
    fputs(source->assemble(source, prelude, head, module), file);
    fclose(file);
    snprintf(command, sizeof command, "cc " KERNEL_OPTIONS " -shared -fPIC -o %s.so -x c %s -lm 2>&1",
             path, path);
    if (!(file = popen(command, "r"))) abort();
    why->log[fread(why->log, 1, sizeof why->log - 1, file)] = 0;
    snprintf(command, sizeof command, "%s.so", path);
    if (!pclose(file)) module->library = dlopen(command, RTLD_NOW);
    unlink(path), unlink(command);
    if (!module->library) return destroy_module(module), &why->error;
    release(&why->error);

    // An #if may have left some out.
    for (size_t at = 0; at < module->count; at++)
        if (find(module, module->names[at])) module->names[kept++] = module->names[at];
        else free(module->names[at]);
    module->names[module->count = kept] = NULL;
    *out = module;
    return NULL;
}

static const char *const *kernel_names(sx_module *module) { return (const char *const *)module->names; }

static const sx_error *kernel(sx_module *module, const char *name, sx_kernel **out,
                              const sx_kernel_info **info) {
    static const sx_kernel_info usual = {.size = sizeof usual, .elements_per_group = 1024};
    if (!(*out = find(module, name))) FAIL(SX_ERROR_INVALID_ARGUMENT, "there is no such kernel");
    *info = &usual;
    return NULL;
}

const sx_error *streamexec_backend(uint64_t version, const sx_backend **backend) {
    static const char *const aliases[] = {"belt", NULL};
    static const char *const options[] = {"colour", NULL}, *const device_options[] = {"pace", NULL};
    static const sx_backend table = {
        .size = sizeof table, .version = SX_VERSION, .name = "conveyor", .id = 0xbe17,
        .aliases = aliases, .option_keys = options, .device_option_keys = device_options,
        .create_platform = create_platform, .destroy_platform = destroy_platform, .reset = reset,
        .describe = describe, .can_access_peer = can_access_peer,
        .open = open_device, .close = close_device,
        .copies_with = copies_with, .enable_peer_access = enable_peer_access,
        .allocate = allocate, .allocate_host = allocate_host, .deallocate = deallocate,
        .free_memory = free_memory, .map = map,
        .create_stream = create_stream, .destroy_stream = destroy_stream,
        .copy = copy, .fill = fill, .launch = launch, .record = record, .wait = wait_for,
        .destroy_event = destroy_event, .query_event = query_event, .wait_event = wait_event,
        .notify_event = notify_event, .elapsed = elapsed,
        .load = load, .destroy_module = destroy_module, .kernel_names = kernel_names, .kernel = kernel,
    };
    (void)version;
    *backend = &table;
    return NULL;
}
