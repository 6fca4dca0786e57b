/* Continues a prompt greedily through the C library.
 *
 *   lib=~/.local/lib/tokenmill
 *   scripts/install_libllama.sh $lib
 *   cc examples/complete.c -I$lib -L$lib -Wl,-rpath,$lib -lllama -o complete
 *   ./complete model.gguf "The capital of France is"
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

enum { NEW_TOKENS = 32 };

/* Returns the number of tokens, or -1. The caller frees *tokens. */
static int32_t tokenize(const struct llama_vocab *vocab, const char *text, llama_token **tokens) {
    int32_t length = (int32_t)strlen(text);
    /* With no room, the result is minus the number of tokens. */
    int32_t needed = llama_tokenize(vocab, text, length, NULL, 0, true, true);
    if (needed >= 0 || needed == INT32_MIN) return -1;
    *tokens = malloc((size_t)-needed * sizeof **tokens);
    return *tokens ? llama_tokenize(vocab, text, length, *tokens, -needed, true, true) : -1;
}

static bool generate(struct llama_context *context, const struct llama_vocab *vocab,
                     struct llama_batch batch) {
    /* A chain owns its members. Add top-k, temperature and llama_sampler_init_dist to draw. */
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_sampler_chain_add(chain, llama_sampler_init_greedy());

    bool is_fine = true;
    llama_token token;
    for (int i = 0; i < NEW_TOKENS; i++) {
        if (!(is_fine = llama_decode(context, batch) == 0)) break;
        token = llama_sampler_sample(chain, context, -1);
        if (llama_vocab_is_eog(vocab, token)) break;

        char piece[256];
        int32_t length = llama_token_to_piece(vocab, token, piece, sizeof piece, 0, false);
        if (!(is_fine = length >= 0)) break;
        fwrite(piece, 1, (size_t)length, stdout);
        fflush(stdout);
        batch = llama_batch_get_one(&token, 1);
    }
    putchar('\n');
    llama_sampler_free(chain);
    return is_fine;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "Usage: %s MODEL PROMPT\n", argv[0]);
        return 2;
    }
    llama_backend_init();
    bool is_fine = false;
    llama_token *prompt = NULL;
    struct llama_context *context = NULL;

    /* The library logs the cause of each failure. */
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) goto end;
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    int32_t count = tokenize(vocab, argv[2], &prompt);
    if (count < 0) {
        fputs("The prompt has no tokens.\n", stderr);
        goto end;
    }

    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = (uint32_t)count + NEW_TOKENS;
    params.n_batch = (uint32_t)count;
    context = llama_init_from_model(model, params);
    is_fine = context && generate(context, vocab, llama_batch_get_one(prompt, count));

end:
    free(prompt);
    llama_free(context);
    llama_model_free(model);
    llama_backend_free();
    return is_fine ? 0 : 1;
}
