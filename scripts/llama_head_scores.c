// Scores token ids with the next-token (MTP) head of a model, as llama.cpp computes it.
//
//     llama_head_scores MODEL COUNT CHAINED < ids > logits
//
// Row i of the head takes id i and the model's final state of row i - 1. The last CHAINED rows take
// the head's own state instead, as a draft does. Prints one line of logits for each of COUNT ids.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

static void check(bool is_fine, const char *problem) {
    if (is_fine) return;
    fprintf(stderr, "llama_head_scores: %s\n", problem);
    exit(1);
}

static struct llama_context *open_context(struct llama_model *model, enum llama_context_type type,
                                          int count) {
    struct llama_context_params params = llama_context_default_params();
    params.ctx_type = type;
    params.n_ctx = count;
    params.n_threads = params.n_threads_batch = 1;
    params.type_k = params.type_v = GGML_TYPE_F32;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, params);
    check(context, "cannot create a context");
    llama_set_embeddings_nextn(context, true, true);
    return context;
}

static void decode(struct llama_context *context, llama_token id, llama_pos position,
                   const struct llama_embd *state) {
    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    int32_t row = llama_batch_ext_add_token(batch, 0, id);
    check(row >= 0 && llama_batch_ext_set_pos(batch, row, &position), "cannot add a row");
    check(!state || llama_batch_ext_set_embd_state(batch, row, *state), "cannot add a state");
    llama_batch_ext_set_output_logits(batch, row, true);
    check(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0, "cannot evaluate a row");
    llama_batch_ext_free(batch);
}

int main(int argc, char **argv) {
    check(argc == 4, "expected MODEL COUNT CHAINED");
    int count = atoi(argv[2]), chained = atoi(argv[3]);

    llama_backend_init();
    struct llama_model_params params = llama_model_default_params();
    params.load_mtp = true;
    struct llama_model *model = llama_model_load_from_file(argv[1], params);
    check(model, "cannot load the model");
    int vocab_size = llama_vocab_n_tokens(llama_model_get_vocab(model));
    size_t width = llama_model_n_embd(model);
    struct llama_context *trunk = open_context(model, LLAMA_CONTEXT_TYPE_DEFAULT, count);
    struct llama_context *head = open_context(model, LLAMA_CONTEXT_TYPE_MTP, count);

    float *state = calloc(width, sizeof(float));
    for (int i = 0; i < count; i++) {
        llama_token id;
        check(scanf("%d", &id) == 1, "too few ids");
        decode(head, id, i, &(struct llama_embd){state, 1, width});
        const float *logits = llama_get_logits_ith(head, 0);
        for (int j = 0; j < vocab_size; j++) printf("%.7f ", logits[j]);
        printf("\n");
        decode(trunk, id, i, NULL);
        struct llama_context *source = i + 1 < count - chained ? trunk : head;
        memcpy(state, llama_get_embeddings_nextn_ith(source, 0), width * sizeof(float));
    }
    free(state);
    llama_free(head);
    llama_free(trunk);
    llama_model_free(model);
    return 0;
}
