// Scores token ids with llama.cpp at its default settings; llama-server cannot score a prompt.
//
//     llama_scores MODEL WINDOW THREADS < ids > logprobs
//
// Each WINDOW ids are one fresh prompt. Prints the logprob of every id but a prompt's first.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "llama.h"

static void fail(const char *problem) {
    fprintf(stderr, "llama_scores: %s\n", problem);
    exit(1);
}

static double logprob(const float *logits, int vocab_size, llama_token token) {
    double max = logits[0], sum = 0;
    for (int i = 1; i < vocab_size; i++) max = logits[i] > max ? logits[i] : max;
    for (int i = 0; i < vocab_size; i++) sum += exp(logits[i] - max);
    return logits[token] - max - log(sum);
}

static bool read_prompt(struct llama_batch *batch, int window) {
    for (int i = 0; i < window; i++) {
        if (scanf("%d", &batch->token[i]) != 1) return false;
        batch->pos[i] = i;
        batch->n_seq_id[i] = 1;
        batch->seq_id[i][0] = 0;
        batch->logits[i] = true;
    }
    batch->n_tokens = window;
    return true;
}

int main(int argc, char **argv) {
    if (argc != 4) fail("expected MODEL WINDOW THREADS");
    int window = atoi(argv[2]);

    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) fail("cannot load the model");
    int vocab_size = llama_vocab_n_tokens(llama_model_get_vocab(model));

    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = window;
    params.n_threads = params.n_threads_batch = atoi(argv[3]);
    struct llama_context *context = llama_init_from_model(model, params);
    if (!context) fail("cannot create a context");

    struct llama_batch batch = llama_batch_init(window, 0, 1);
    while (read_prompt(&batch, window)) {
        llama_memory_clear(llama_get_memory(context), true);
        if (llama_decode(context, batch) != 0) fail("cannot evaluate a prompt");
        for (int i = 1; i < window; i++) {
            const float *logits = llama_get_logits_ith(context, i - 1);
            printf("%.7f\n", logprob(logits, vocab_size, batch.token[i]));
        }
    }
    llama_batch_free(batch);
    llama_free(context);
    llama_model_free(model);
    return 0;
}
