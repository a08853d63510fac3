// The least that a native llama.cpp program does for one token: first_token FILE CONTEXT THREADS TEXT
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

enum { MOST_TOKENS = 512 };

static void quiet(enum ggml_log_level level, const char *text, void *data) {}

int main(int count, char **words) {
  if (count != 5) return 2;
  llama_log_set(quiet, NULL);
  llama_backend_init();
  struct llama_model *model = llama_model_load_from_file(words[1], llama_model_default_params());
  if (!model) return 1;
  struct llama_context_params options = llama_context_default_params();
  options.n_ctx = atoi(words[2]);
  options.n_threads = options.n_threads_batch = atoi(words[3]);
  struct llama_context *context = llama_init_from_model(model, options);
  if (!context) return 1;

  const struct llama_vocab *vocabulary = llama_model_get_vocab(model);
  llama_token tokens[MOST_TOKENS];
  int length = llama_tokenize(vocabulary, words[4], strlen(words[4]), tokens, MOST_TOKENS, 0, 1);
  if (length < 1 || llama_decode(context, llama_batch_get_one(tokens, length))) return 1;
  llama_token next = llama_sampler_sample(llama_sampler_init_greedy(), context, -1);
  char piece[256];
  printf("%.*s\n", llama_token_to_piece(vocabulary, next, piece, sizeof piece, 0, 0), piece);
  return 0;
}
