// Loads each file that it is given, and says how that went. Then it runs weighted.mlir twice on the
// rows that it reads, and writes the result and the state.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

int main(int count, char **paths) {
  tilewright_call call = {0};
  float x[5 * 40], *y = NULL, total[48];
  int64_t x_sizes[2] = {5, 40}, y_sizes[2], calls;
  int32_t seven;
  assert(fread(x, sizeof x, 1, stdin) == 1);

  assert(model_load_weights_2(&call, &seven) == TILEWRIGHT_OK && seven == 7);
  assert(model_load_weights(&call, NULL) == TILEWRIGHT_BAD_ARGUMENT);
  assert(model_load_weights(NULL, "") == TILEWRIGHT_BAD_WEIGHTS);
  for (int i = 1; i < count; i++) {
    assert(model_main(&call, x, x_sizes, &y, y_sizes) == TILEWRIGHT_BAD_WEIGHTS && !y);
    if (i == 1) fprintf(stderr, "%s\n", call.error);
    int status = model_load_weights(&call, paths[i]);
    fprintf(stderr, "%d %s\n", status, call.error);
  }
  for (int i = 0; i < 2; i++) {
    assert(model_main(&call, x, x_sizes, &y, y_sizes) == TILEWRIGHT_OK);
    assert(model_load_weights(&call, paths[count - 1]) == TILEWRIGHT_OK);  // which changes nothing
  }
  remove(paths[count - 1]);
  assert(model_state(&call, total, &calls) == TILEWRIGHT_OK && calls == 2);
  fwrite(y, sizeof(float), 5 * 48, stdout);
  fwrite(total, sizeof total, 1, stdout);
  free(y);
  return 0;
}
