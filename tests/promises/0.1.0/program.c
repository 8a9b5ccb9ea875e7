/* A program against the C library of 0.1.0. It never changes, and every later release must compile and pass it.
 * It runs in a copy of this folder. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon.h>

#define REQUIRE(condition) require(condition, __LINE__, #condition)
#define OK(call) succeed(call, __LINE__)

static const char MODEL[] = "input: 'x' input_shape { dim: [1, 1, 2, 2] }"
                            "layer { name: 'y' type: 'Power' bottom: 'x' top: 'y' power_param { scale: 2 shift: 1 } }";

static void require(int holds, int line, const char *what) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\n", line, what);
        exit(1);
    }
}

static void succeed(tenon_error *error, int line) {
    require(tenon_error_kind(error) == TENON_OK, line, tenon_error_message(error));
}

/* Frees the JSON. `keys` has spaces between them. */
static void require_keys(char *json, const char *keys) {
    char key[32], quoted[40];
    for (int used; sscanf(keys, "%31s%n", key, &used) == 1; keys += used) {
        sprintf(quoted, "\"%s\"", key);
        require(strstr(json, quoted) != NULL, __LINE__, quoted);
    }
    tenon_string_free(json);
}

static void count_reports(void *user, const char *stage, size_t done, size_t total) {
    if (stage != NULL && done <= total) __atomic_add_fetch((int *)user, 1, __ATOMIC_RELAXED);
}

/* Programs that were compiled against 0.1.0 allocate these. */
static void check_layouts(void) {
    REQUIRE(sizeof(tenon_shape) == 9 * sizeof(size_t) && offsetof(tenon_shape, extents) == sizeof(size_t));
    REQUIRE(sizeof(tenon_port) == 16 * sizeof(size_t) && offsetof(tenon_port, bytes) == 11 * sizeof(size_t));
}

static tenon_engine *build_and_reload(void) {
    const tenon_shape shape = {4, {1, 1, 2, 2}};
    tenon_options *options;
    tenon_network *network;
    tenon_builder *builder;
    tenon_engine *engine;
    char *json;
    int reports = 0;

    OK(tenon_options_new(&options));
    OK(tenon_options_shape(options, "x", &shape));
    OK(tenon_options_batch(options, 1, 1, 2));
    OK(tenon_options_output(options, "y"));
    OK(tenon_options_random_weights(options));
    OK(tenon_network_load_bytes(MODEL, strlen(MODEL), options, &network));
    OK(tenon_network_describe(network, &json));
    require_keys(json, "inputs outputs layers name op dtype shape notices");

    OK(tenon_builder_new(&builder));
    OK(tenon_builder_set(builder, "device", "cpu"));
    OK(tenon_builder_set(builder, "threads", "2"));
    OK(tenon_builder_set_layer(builder, "*", "precision", "fp32"));
    OK(tenon_builder_on_progress(builder, count_reports, &reports));
    OK(tenon_engine_build(builder, network, &engine));
    REQUIRE(reports > 0);
    OK(tenon_engine_save(engine, "new.engine"));
    OK(tenon_engine_save_timing_cache(engine, "new.json"));
    tenon_engine_free(engine);
    OK(tenon_engine_load(builder, "new.engine", &engine));
    tenon_builder_free(builder);
    tenon_network_free(network);
    tenon_options_free(options);
    return engine;
}

static void run(void) {
    const tenon_shape pair = {4, {2, 1, 2, 2}};
    const float x[8] = {0, 1, 2, 3, 4, 5, 6, 7}, expected[8] = {1, 3, 5, 7, 9, 11, 13, 15};
    tenon_engine *engine = build_and_reload();
    tenon_context *context;
    tenon_port port;
    tenon_shape shape;
    size_t inputs, outputs, bytes;
    float y[8];
    void *in;
    const void *out;
    char *json;

    OK(tenon_context_new(engine, &context));
    tenon_engine_free(engine);
    OK(tenon_context_counts(context, &inputs, &outputs));
    OK(tenon_context_input(context, 0, &port));
    REQUIRE(inputs == 1 && outputs == 1 && !strcmp(port.name, "x") && port.dtype == TENON_F32 && port.bytes == 16);
    OK(tenon_context_input_memory(context, "x", &in, &bytes));
    memcpy(in, x, bytes);
    OK(tenon_context_run(context, NULL));
    OK(tenon_context_output_memory(context, "y", &out, &bytes));
    REQUIRE(bytes == 16 && !memcmp(out, expected, bytes));

    OK(tenon_context_set_shapes(context, &pair, 1));
    OK(tenon_context_output(context, 0, &port));
    OK(tenon_context_set_input(context, "x", TENON_F32, NULL, x, sizeof x));
    OK(tenon_context_run(context, NULL));
    OK(tenon_context_read_output(context, port.name, y, sizeof y, &shape));
    REQUIRE(shape.rank == 4 && shape.extents[0] == 2 && !memcmp(y, expected, sizeof y));
    OK(tenon_context_profile(context, 1, &json));
    require_keys(json, "steps layers kernel least_ms median_ms mean_ms");

    tenon_error *error = tenon_context_set_input(context, "z", TENON_F32, NULL, x, sizeof x);
    REQUIRE(tenon_error_kind(error) == TENON_ERROR_INPUT && !strcmp(tenon_error_diagnostic(error, 0)->code, "name"));
    tenon_error_free(error);
    tenon_context_free(context);
}

static void ask_about_the_dla(void) {
    tenon_network *network;
    tenon_builder *builder;
    tenon_engine *engine;
    char *json;

    OK(tenon_network_load("small.onnx", NULL, &network));
    OK(tenon_network_check(network, "orin@8.6.12", "fp16", &json));
    require_keys(json, "fits dla_subgraphs layers findings estimate latency_ms basis notices");
    OK(tenon_network_fit(network, "xavier@7.1", "int8", "scales.cache", TENON_FIT_SPLIT, "fitted.onnx", &json));
    require_keys(json, "fits rewrites remaining parts file cache opset trtexec fallback_reasons");
    OK(tenon_builder_new(&builder));
    OK(tenon_builder_set(builder, "target", "nvdla-full"));
    OK(tenon_builder_dla_placement(builder, network, &json));
    require_keys(json, "layers name op device reasons");
    OK(tenon_engine_load(NULL, "dla.engine", &engine));
    OK(tenon_engine_describe(engine, &json));
    require_keys(json, "device precision target inputs outputs shapes weight_bytes arena_bytes notices warnings dla "
                       "core cores estimated_ms layers reasons rule grade message fix");
    tenon_engine_free(engine);
    tenon_builder_free(builder);
    tenon_network_free(network);
}

int main(void) {
    REQUIRE(strchr(tenon_version(), '.') != NULL);
    check_layouts();
    run();
    ask_about_the_dla();
    return 0;
}
