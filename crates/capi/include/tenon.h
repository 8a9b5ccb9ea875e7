/* tenon: an inference engine builder and runtime for CPUs, NVIDIA GPUs and DLAs. For C99 and C++11, or later.
 *
 * Load a network, turn it into an engine with a builder, and run that in a context.
 *
 * Errors    A function that can fail returns NULL if it succeeds, and otherwise an error that you must free. Results
 *           come through the last parameters; after a failure, a handle or a string among them is NULL.
 * Pointers  None may be NULL unless its comment says so; one that is gives an error. Any other must be valid.
 * Memory    Arguments are copied or used only during the call. What a function makes is yours to free, in any order:
 *           an engine does not need its network or builder, nor a context its engine. Freeing NULL does nothing.
 * Text      UTF-8, ending in a zero byte. Paths may hold any bytes.
 * Threads   Any number of threads may use an object through a const pointer. Otherwise one at a time may.
 * Releases  Later ones keep all of this, in source and in binary form. They may add functions, settings, JSON fields,
 *           kinds of error and element types.
 */
#ifndef TENON_H
#define TENON_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define TENON_CHECKED __attribute__((warn_unused_result))
#else
#define TENON_CHECKED
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Such as "0.1.0". Never freed. */
const char *tenon_version(void);

/* Frees a JSON text. */
void tenon_string_free(char *text);

/* ---- Errors ---- */

typedef struct tenon_error tenon_error;

/* Whose fault an error is. */
enum {
    TENON_OK = 0,
    TENON_ERROR_INPUT = 1,    /* A file, a setting or an argument cannot be used as given. */
    TENON_ERROR_DEVICE = 2,   /* The device, its driver or its compiler is missing or failed. */
    TENON_ERROR_MISMATCH = 3, /* An engine's answers differ from the reference's. */
    TENON_ERROR_UNFIT = 4,    /* The device cannot run some layers, and they may not fall back. */
    TENON_ERROR_INTERNAL = 5  /* A fault in tenon. Free the objects that the call could change. */
};

/* One finding. It and its texts live as long as the error. Only tenon makes one, and may add fields at the end. */
typedef struct tenon_diagnostic {
    const char *code;    /* A stable identifier, such as "onnx.operator". */
    const char *message;
    const char *file;    /* This and the next two are NULL if there is none. */
    const char *layer;   /* Its name in the model. */
    const char *help;
} tenon_diagnostic;

/* TENON_OK for NULL. */
int tenon_error_kind(const tenon_error *error);

/* All the diagnostics, to show to a user; "" for NULL. It lives as long as the error. */
const char *tenon_error_message(const tenon_error *error);

/* NULL after the last. An error has at least one. */
const tenon_diagnostic *tenon_error_diagnostic(const tenon_error *error, size_t index);

void tenon_error_free(tenon_error *error);

/* ---- Tensors: dense and row-major ---- */

enum {
    TENON_F32 = 1,
    TENON_F16 = 2,
    TENON_BF16 = 3,
    TENON_F64 = 4,
    TENON_I8 = 5,
    TENON_I16 = 6,
    TENON_I32 = 7,
    TENON_I64 = 8,
    TENON_U8 = 9,
    TENON_U16 = 10,
    TENON_U32 = 11,
    TENON_U64 = 12,
    TENON_BOOL = 13 /* One byte, 0 or 1. */
};

enum {
    TENON_MAX_RANK = 8
};

/* Write one as {4, {1, 3, 224, 224}}. */
typedef struct tenon_shape {
    size_t rank;
    size_t extents[TENON_MAX_RANK];
} tenon_shape;

/* An input or an output. */
typedef struct tenon_port {
    const char *name; /* Lives as long as the context. */
    int dtype;        /* TENON_F32 and so on. */
    tenon_shape shape;
    size_t bytes;
    size_t reserved[4]; /* Zeros, until a later release gives them a meaning. */
} tenon_port;

/* ---- How to read a model ---- */

typedef struct tenon_options tenon_options;

TENON_CHECKED tenon_error *tenon_options_new(tenon_options **options);

void tenon_options_free(tenon_options *options);

/* Sets an input's shape, whatever the model declares. `input` may be NULL if there is only one. Further shapes for the
 * same input make a network that takes any of them; the nth shapes of all the inputs go together. */
TENON_CHECKED tenon_error *tenon_options_shape(tenon_options *options, const char *input, const tenon_shape *shape);

/* Makes the network take any batch from `least` to `most`. */
TENON_CHECKED tenon_error *tenon_options_batch(tenon_options *options, size_t least, size_t usual, size_t most);

/* Makes a tensor or layer an output. If any is named, the model's own outputs are dropped. */
TENON_CHECKED tenon_error *tenon_options_output(tenon_options *options, const char *name);

/* The .caffemodel file of a Caffe model. */
TENON_CHECKED tenon_error *tenon_options_weights(tenon_options *options, const char *path);

/* Allows seeded weights for a model that has none, which is enough to check and time it. */
TENON_CHECKED tenon_error *tenon_options_random_weights(tenon_options *options);

/* ---- Networks ---- */

typedef struct tenon_network tenon_network;

/* Reads an ONNX, Caffe, GraphDef or UFF model. `options` may be NULL. */
TENON_CHECKED tenon_error *tenon_network_load(const char *path, const tenon_options *options, tenon_network **network);

/* The same, from a copy of a file's contents. */
TENON_CHECKED tenon_error *tenon_network_load_bytes(const void *data, size_t bytes, const tenon_options *options,
                                                    tenon_network **network);

void tenon_network_free(tenon_network *network);

/* {"inputs": [PORT], "outputs": [PORT], "layers": [{"name", "op", "outputs": [PORT]}], "notices": [TEXT]}, where a PORT
 * is {"name", "dtype", "shape"}. The library prints nothing, so show notices and warnings to the user. */
TENON_CHECKED tenon_error *tenon_network_describe(const tenon_network *network, char **json);

/* Predicts which layers TensorRT places on a board's DLA, and why the others miss it. It needs no board, and none was
 * used. `target` is such as "orin" or "xavier@7.1", and `precision` "fp16" or "int8". The JSON is that of
 * `tenon check --json`; a network that does not fit is no error, and has "fits": false. */
TENON_CHECKED tenon_error *tenon_network_check(const tenon_network *network, const char *target, const char *precision,
                                               char **json);

/* Flags for tenon_network_fit. */
enum {
    TENON_FIT_SPLIT = 1,      /* Allows several files, with layers for the GPU between those for the DLA. */
    TENON_FIT_APPROXIMATE = 2 /* Allows rewrites that change the values. */
};

/* Rewrites the network until the DLA takes it, proves the result, and writes it to `onnx_path`, unless that is NULL.
 * `calibration_path` names INT8 scales to carry over, or is NULL. The JSON is that of `tenon fit --json`. A network
 * that cannot fit is no error, and has no "parts". The scales go beside each file, as NAME.cache. If any file
 * would replace the model, its weights or `calibration_path`, that is an error, and nothing is written. */
TENON_CHECKED tenon_error *tenon_network_fit(const tenon_network *network, const char *target, const char *precision,
                                             const char *calibration_path, unsigned flags, const char *onnx_path,
                                             char **json);

/* ---- Builders and engines ---- */

typedef struct tenon_builder tenon_builder;
typedef struct tenon_engine tenon_engine;

/* For the CPU, in FP32. */
TENON_CHECKED tenon_error *tenon_builder_new(tenon_builder **builder);

void tenon_builder_free(tenon_builder *builder);

/* Does what the option of the same name does for `tenon build`. A call that fails changes nothing.
 *
 *   device        cpu, cuda, dla or reference        target        xavier, orin@8.6, nvdla-full, ...
 *   precision     fp32, fp16, bf16 or int8           fallback      cpu, cuda or none
 *   calibration   a file of INT8 scales              dla-core      a number, from 0
 *   symmetric     true or false                      fit           true or false
 *   threads       of each context on the CPU         exact         true or false
 *   self-test     true or false                      gpu-arch      sm_87, ...
 *   tune          true or false                      nvrtc         the library, or its folder
 *   timing-cache  a file to read                     kernel-cache  a folder, or off (the default)
 *
 * Unless they are set too, "target" makes the device dla, and "calibration" the precision int8. bf16 is for the CPU.
 */
TENON_CHECKED tenon_error *tenon_builder_set(tenon_builder *builder, const char *setting, const char *value);

/* Sets "precision" or, in an engine for the DLA, "device" for some layers. `layers` is a name, or a pattern with `*`,
 * `?` and `[..]`. Later calls win. */
TENON_CHECKED tenon_error *tenon_builder_set_layer(tenon_builder *builder, const char *layers, const char *setting,
                                                   const char *value);

/* Is called on tenon's threads, perhaps several at once. It must not throw or jump. `stage` ends with the call. */
typedef void (*tenon_progress)(void *user, const char *stage, size_t done, size_t total);

/* Reports on building and loading. `report` may be NULL for none. `user` is only handed back, and may be NULL. */
TENON_CHECKED tenon_error *tenon_builder_on_progress(tenon_builder *builder, tenon_progress report, void *user);

/* Which layers can run on the DLA of the "target" setting, and why not, without making an engine:
 * {"layers": [{"name", "op", "device", "reasons": [{"rule", "grade", "message", "fix"}]}]}. "device" is "dla", null
 * for a layer that is folded away, and otherwise the fallback, or "cpu" if there is none. */
TENON_CHECKED tenon_error *tenon_builder_dla_placement(const tenon_builder *builder, const tenon_network *network,
                                                       char **json);

/* Builds an engine and tests it against the reference. */
TENON_CHECKED tenon_error *tenon_engine_build(const tenon_builder *builder, const tenon_network *network,
                                              tenon_engine **engine);

/* Loads an engine, which keeps its device and precision. `builder` may be NULL for the default settings. */
TENON_CHECKED tenon_error *tenon_engine_load(const tenon_builder *builder, const char *path, tenon_engine **engine);

/* The same, from a copy of a file's contents. */
TENON_CHECKED tenon_error *tenon_engine_load_bytes(const tenon_builder *builder, const void *data, size_t bytes,
                                                   tenon_engine **engine);

void tenon_engine_free(tenon_engine *engine);

/* Replaces the file in one step, so a failure leaves what was there. */
TENON_CHECKED tenon_error *tenon_engine_save(const tenon_engine *engine, const char *path);

/* Adds what "timing-cache" gave and "tune" found to the cache in that file, which need not exist. */
TENON_CHECKED tenon_error *tenon_engine_save_timing_cache(const tenon_engine *engine, const char *path);

/* {"device", "precision", "target", "inputs": [PORT], "outputs": [PORT], "shapes": [{"inputs", "outputs"}],
 * "weight_bytes", "arena_bytes", "notices": [TEXT], "warnings": [TEXT], "dla"}. "dla" is null, or
 * {"core", "cores", "estimated_ms", "layers"} with the layers of tenon_builder_dla_placement. */
TENON_CHECKED tenon_error *tenon_engine_describe(const tenon_engine *engine, char **json);

/* ---- Contexts: the memory for one run at a time. Use one for each thread. ---- */

typedef struct tenon_context tenon_context;

TENON_CHECKED tenon_error *tenon_context_new(const tenon_engine *engine, tenon_context **context);

void tenon_context_free(tenon_context *context);

/* How many inputs and outputs there are. Either result may be NULL. */
TENON_CHECKED tenon_error *tenon_context_counts(const tenon_context *context, size_t *inputs, size_t *outputs);

/* An input or output at the shapes in use. If an output's size depends on the data, this is its bound. */
TENON_CHECKED tenon_error *tenon_context_input(const tenon_context *context, size_t index, tenon_port *port);
TENON_CHECKED tenon_error *tenon_context_output(const tenon_context *context, size_t index, tenon_port *port);

/* Chooses among the engine's shapes, by one for each input in their order. Inputs whose shape changes are unset. */
TENON_CHECKED tenon_error *tenon_context_set_shapes(tenon_context *context, const tenon_shape *shapes, size_t count);

/* Copies an input in from your host memory, and changes to its shape. `shape` may be NULL for the one in use. Inputs
 * keep their values from run to run. `data` must not be memory that this context lent, here or in the calls below. */
TENON_CHECKED tenon_error *tenon_context_set_input(tenon_context *context, const char *name, int dtype,
                                                   const tenon_shape *shape, const void *data, size_t bytes);

/* The input's own host memory, to fill with no copy; the input then counts as set. It is valid until the shapes
 * change, and is not to be touched during a call on the context. `bytes` may be NULL. */
TENON_CHECKED tenon_error *tenon_context_input_memory(tenon_context *context, const char *name, void **data,
                                                      size_t *bytes);

/* Computes the outputs. `milliseconds`, which may be NULL, gets the time on the device; for a DLA, the simulation's. */
TENON_CHECKED tenon_error *tenon_context_run(tenon_context *context, double *milliseconds);

/* Copies an output of the last run to `data`, which has room for `capacity` bytes; the port's are always enough. If its
 * size depends on the data, it is trimmed. `shape`, which may be NULL, gets its true shape. */
TENON_CHECKED tenon_error *tenon_context_read_output(const tenon_context *context, const char *name, void *data,
                                                     size_t capacity, tenon_shape *shape);

/* An output of the last run at its port's shape, with no copy. It is valid until the next call that takes the context
 * without const. `bytes` may be NULL. */
TENON_CHECKED tenon_error *tenon_context_output_memory(const tenon_context *context, const char *name,
                                                       const void **data, size_t *bytes);

/* Times each step by itself, `runs` times, on the inputs that are set:
 * {"steps": [{"layers": [TEXT], "kernel", "least_ms", "median_ms", "mean_ms"}]}. */
TENON_CHECKED tenon_error *tenon_context_profile(tenon_context *context, uint32_t runs, char **json);

/* ---- Your own CUDA memory and streams, for an engine whose device is "cuda" ---- */

/* Puts a run at the shapes in use on `stream`, a cudaStream_t or CUstream that may be NULL, and returns at once. There
 * is a pointer for each input and output in their order, to memory on the GPU or pinned on the host, with room for its
 * port. The stream and the memory belong to the device's primary context, which CUDA's runtime uses. A stream in a
 * capture is refused. Leave the memory alone until the stream has passed the run.
 *
 * Afterwards the context's own inputs are unset, and it has no outputs. */
TENON_CHECKED tenon_error *tenon_context_enqueue(tenon_context *context, const void *const *inputs, size_t input_count,
                                                 void *const *outputs, size_t output_count, void *stream);

/* Waits for that run. It is optional, but only this reports bad data, such as an index out of range. `shapes` gets each
 * output's true shape; it has `count` places, one for each output, or is NULL with a `count` of 0. */
TENON_CHECKED tenon_error *tenon_context_wait(tenon_context *context, tenon_shape *shapes, size_t count);

#ifdef __cplusplus
}
#endif

#endif
