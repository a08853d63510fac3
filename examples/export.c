// Calls attention from C, with no Python at run time.
//
//   tilewright compile examples/attention.mlir -o model.o --header model.h
//   cc examples/export.c model.o -I. -pthread -lm -o attend && ./attend

#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { HEADS = 4, TOKENS = 100, SIZE = 32 };

static float query[HEADS][TOKENS][SIZE], key[HEADS][TOKENS][SIZE], value[HEADS][TOKENS][SIZE];

int main(void) {
  // Every score is 0, so each token gets the mean of the values that it may see.
  for (int h = 0; h < HEADS; h++)
    for (int t = 0; t < TOKENS; t++)
      for (int d = 0; d < SIZE; d++) value[h][t][d] = (float)t;

  tilewright_call call = {0};
  const int64_t sizes[3] = {HEADS, TOKENS, SIZE};
  float *result = NULL;  // so the call allocates it
  int64_t result_sizes[3];
  if (model_causal_attention(&call, **query, sizes, **key, sizes, **value, sizes, &result,
                             result_sizes) != TILEWRIGHT_OK) {
    fprintf(stderr, "%s\n", call.error);
    return 1;
  }
  printf("token 99 of %d gets %.1f\n", (int)result_sizes[1], result[99 * SIZE]);

  // The next call writes to the same buffer. Its keys are too short, which is an error.
  const int64_t short_sizes[3] = {HEADS, TOKENS, SIZE / 2};
  if (model_causal_attention(&call, **query, sizes, **key, short_sizes, **value, sizes, &result,
                             result_sizes) != TILEWRIGHT_OK)
    printf("%s\n", call.error);
  free(result);
  return 0;
}
