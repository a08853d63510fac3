// Embeds a sentence with MiniLM, with no Python at run time. docs/models.md makes minilm.o.
//
//   cc examples/embed.c minilm.o -I. -pthread -lm -o embed
//   ./embed minilm.weights 101 7592 2088 102

#include <stdio.h>
#include <stdlib.h>

#include "minilm.h"

enum { MOST_TOKENS = 512 };

int main(int count, char **words) {
  const int tokens = count - 2;
  if (tokens < 1 || tokens > MOST_TOKENS) {
    fprintf(stderr, "usage: embed WEIGHTS TOKEN...\n");
    return 2;
  }
  int64_t ids[MOST_TOKENS], mask[MOST_TOKENS];
  for (int t = 0; t < tokens; t++) {
    ids[t] = atoll(words[t + 2]);
    mask[t] = 1;
  }

  tilewright_call call = {0};
  const int64_t sizes[2] = {1, tokens};
  float *hidden = NULL, *pooled = NULL;  // so the call allocates them
  int64_t hidden_sizes[3], pooled_sizes[2];
  if (minilm_load_weights(&call, words[1]) != TILEWRIGHT_OK ||
      minilm_main(&call, ids, sizes, mask, sizes, &hidden, hidden_sizes, &pooled, pooled_sizes) !=
          TILEWRIGHT_OK) {
    fprintf(stderr, "%s\n", call.error);
    return 1;
  }

  // The embedding is the mean over the tokens.
  const int width = (int)hidden_sizes[2];
  printf("%d numbers, the first of which are", width);
  for (int d = 0; d < 4; d++) {
    float sum = 0;
    for (int t = 0; t < tokens; t++) sum += hidden[t * width + d];
    printf(" %.5f", sum / (float)tokens);
  }
  printf("\n");
  free(hidden);
  free(pooled);
  return 0;
}
