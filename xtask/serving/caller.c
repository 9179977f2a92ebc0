// Uses the C interface as a service would. Takes the folder of the test models, the manifest of `hashed` for ONNX,
// and that of `ranker` for Vespa. Prints the scores of `hashed`.

#include <assert.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tfport.h"

static void succeeds(tfport_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", tfport_error_message(error));
        exit(1);
    }
}

static void fails(tfport_error *error, const char *words) {
    assert(error && strstr(tfport_error_message(error), words));
    tfport_error_free(error);
}

static const int64_t three = 3;
static const tfport_string cities[] = {{"nyc", 3}, {" oslo ", 6}, {"new york", 8}};
static const int64_t visits[] = {1, 2, 1};
static const float boosts[] = {1, 2, 0.5};
static const tfport_tensor request[] = {
    {"city", TFPORT_STRING, 1, &three, cities},
    {"visits", TFPORT_INT64, 1, &three, visits},
    {"boost", TFPORT_FLOAT32, 1, &three, boosts},
};

static void check_ports(const tfport_model *model) {
    tfport_port port;
    assert(tfport_model_input_count(model) == 3 && tfport_model_output_count(model) == 1);
    succeeds(tfport_model_input(model, 1, &port));
    assert(!strcmp(port.name, "city") && port.dtype == TFPORT_STRING && port.rank == 1 && port.shape[0] == -1);
    fails(tfport_model_output(model, 1, &port), "no index 1");
}

static void check_errors(tfport_session *session) {
    tfport_tensors *outputs;
    tfport_error *error = tfport_session_run(session, request, 2, &outputs);
    assert(!strcmp(tfport_error_kind(error), "feed"));
    fails(error, "lacks input `boost`");
    fails(tfport_session_run(NULL, request, 3, &outputs), "`session` is NULL");
    fails(tfport_session_run(session, NULL, 3, &outputs), "`inputs` is NULL");
    fails(tfport_session_run(session, request, 3, NULL), "`result` is NULL");
    const int64_t huge[] = {INT64_MAX, INT64_MAX}, negative = -1;
    fails(tfport_session_run(session, &(tfport_tensor){"boost", 99, 1, &three, boosts}, 1, &outputs), "no element type");
    fails(tfport_session_run(session, &(tfport_tensor){"boost", 1, 1, &negative, boosts}, 1, &outputs), "no size");
    fails(tfport_session_run(session, &(tfport_tensor){"boost", 1, 2, huge, boosts}, 1, &outputs), "cannot point");
}

static void run(tfport_session *session, int count) {
    for (int turn = 0; turn < count; turn++) {
        tfport_tensors *outputs;
        succeeds(tfport_session_run(session, request, 3, &outputs));
        tfport_tensors_free(outputs);
        if (turn % 100 == 0) check_errors(session);
    }
}

static void *run_on_thread(void *model) {
    tfport_session *session;
    succeeds(tfport_session_new(model, &session));
    run(session, 1000);
    tfport_session_free(session);
    return NULL;
}

static void check_encoding(const char *onnx, const char *vespa) {
    tfport_manifest *manifest;
    tfport_tensors *encoded;
    tfport_tensor hashes;
    succeeds(tfport_manifest_read(onnx, &manifest));
    succeeds(tfport_manifest_encode(manifest, request, 3, &encoded));
    tfport_manifest_free(manifest);
    succeeds(tfport_tensors_get(encoded, tfport_tensors_count(encoded) - 1, &hashes));
    assert(strstr(hashes.name, "city") && hashes.dtype == TFPORT_INT64 && hashes.shape[0] == 3);
    // "nyc" is an alias.
    assert(((const int64_t *)hashes.data)[0] == ((const int64_t *)hashes.data)[2]);
    tfport_tensors_free(encoded);

    const int64_t column[] = {3, 1};
    const tfport_tensor for_ranker[] = {
        {"genre", TFPORT_STRING, 1, &three, cities},
        {"user", TFPORT_INT64, 1, &three, visits},
        {"price", TFPORT_FLOAT32, 2, column, boosts},
    };
    char *lines;
    succeeds(tfport_manifest_read(vespa, &manifest));
    succeeds(tfport_manifest_encode_examples(manifest, for_ranker, 3, &lines));
    assert(strstr(lines, "query("));
    tfport_text_free(lines);
    succeeds(tfport_manifest_encode_queries(manifest, for_ranker, 3, &lines));
    assert(strstr(lines, "\"ranking.profile\"") && strstr(lines, "\"input.query(m_user"));
    tfport_text_free(lines);
    fails(tfport_manifest_encode_queries(manifest, for_ranker, 2, &lines), "price");
    tfport_manifest_free(manifest);
}

int main(int count, char **arguments) {
    assert(count == 4);
    char path[4096];
    snprintf(path, sizeof path, "%s/hashed/model", arguments[1]);
    tfport_model *model;
    fails(tfport_model_load("nowhere", NULL, &model), "no model at nowhere");
    fails(tfport_model_load(path, "{\"signatur\": \"x\"}", &model), "unknown field `signatur`");
    succeeds(tfport_model_load(path, "{\"outputs\": [\"score\"], \"threads\": 1}", &model));
    check_ports(model);

    pthread_t threads[3];
    for (int at = 0; at < 3; at++) pthread_create(&threads[at], NULL, run_on_thread, model);
    for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);

    tfport_session *session;
    succeeds(tfport_session_new(model, &session));
    tfport_model_free(model);
    run(session, 100);
    size_t warm = mallinfo2().uordblks;
    run(session, 100000);
    assert(mallinfo2().uordblks < warm + 65536);

    tfport_tensors *outputs;
    tfport_tensor score;
    succeeds(tfport_session_run(session, request, 3, &outputs));
    tfport_session_free(session);
    succeeds(tfport_tensors_get(outputs, 0, &score));
    for (int at = 0; at < score.shape[0]; at++) printf("%.9g\n", ((const float *)score.data)[at]);
    tfport_tensors_free(outputs);
    check_encoding(arguments[2], arguments[3]);
}
