// Runs causal attention on the arrays that standard input holds, and writes the result.
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

int main(void) {
  int64_t sizes[4][3];
  float *arrays[4] = {0};
  for (int n = 0; n < 3; n++) {
    if (fread(sizes[n], sizeof sizes[n], 1, stdin) != 1) return 2;
    size_t count = (size_t)(sizes[n][0] * sizes[n][1] * sizes[n][2]);
    arrays[n] = malloc(count * sizeof(float));
    if (fread(arrays[n], sizeof(float), count, stdin) != count) return 2;
  }
  tilewright_call call = {.threads = 3};
  if (model_causal_attention(&call, arrays[0], sizes[0], arrays[1], sizes[1], arrays[2], sizes[2],
                             &arrays[3], sizes[3])) {
    fputs(call.error, stderr);
    return 1;
  }
  fwrite(arrays[3], sizeof(float), (size_t)(sizes[3][0] * sizes[3][1] * sizes[3][2]), stdout);
  for (int n = 0; n < 4; n++) free(arrays[n]);
  return 0;
}
