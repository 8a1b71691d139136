// The native kernel. build.py compiles it into a library for each instruction set, and sets LANES.
// It needs neither Python's headers nor torch's: library.py calls it through ctypes, with tensors' addresses.

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <initializer_list>
#include <utility>

#define UNROLLED _Pragma("GCC unroll 16")
#if defined(__AVX__) && (LANES <= 8 || defined(__AVX512F__))
#define IN_REGISTER(vector) asm("" : "+v"(vector))
#else
#define IN_REGISTER(vector)
#endif

namespace {

constexpr int ROWS = 6, COLUMNS = LANES == 16 ? 4 : 2;
constexpr int CHUNK = 256, STRIP = 64;  // columns that go through a network together, backward and forward
enum Activation { RELU, SILU, TANH };
enum Norm { NONE, BEFORE, AFTER };

int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }

// Like networks. Their parts are each layer's weights and biases, and then each layer norm's gains and shifts.
struct Networks {
  const int32_t* sizes;
  int64_t batch, stride;  // from one network's parts to the next one's
  int32_t depth, activation, norm, count;
  int32_t sharing;  // how many in a row take the same inputs

  // With ReLU alone, a layer's outputs tell its slopes. Otherwise its sums are kept too.
  bool plain() const { return activation == RELU && !norm; }
  // An odd number of cache lines, so that a column's rows do not compete for one set of the cache.
  int64_t pitch() const { return ((least(batch, CHUNK) + 15) / 16 | 1) * 16; }
  int64_t widest() const {
    int64_t most = 0;
    for (int layer = 0; layer <= depth; layer++) most = greatest(most, sizes[layer]);
    return most;
  }
  int64_t largest_layer() const {
    int64_t most = 0;
    for (int layer = 0; layer < depth; layer++) most = greatest(most, (int64_t)sizes[layer] * sizes[layer + 1]);
    return most;
  }
  int64_t kept_rows() const {
    int64_t rows = sizes[0] + sizes[depth];
    for (int layer = 1; layer < depth; layer++) rows += sizes[layer] * (plain() ? 1 : 2);
    return rows;
  }
  int64_t kept_at(int net, int64_t column) const {
    return (net * ((batch + CHUNK - 1) / CHUNK) + column / CHUNK) * kept_rows() * pitch() + column % CHUNK;
  }
};

struct Descent {
  float *weights, *target, *means, *squares;
  const float *rates, *decays, *target_rates;  // for each member
  int64_t stride;
  double steps;
  int32_t count, copies;
};

#include "vectors.h"
#include "products.h"
#include "network.h"
#include "adam.h"
#include "gather.h"

}  // namespace

#define EXPORTED extern "C" __attribute__((visibility("default")))

// The floats that are needed: to keep for the backward pass, for a forward pass alone, and for the backward pass.
EXPORTED void rlx_room(const Networks* n, int64_t* floats) {
  floats[0] = n->kept_at(n->count, 0), floats[1] = n->kept_rows() * n->pitch();
  floats[2] = 3 * n->widest() * n->pitch() + n->largest_layer();
}

EXPORTED void rlx_forward(const Networks* n, const float* const* parts, const float* inputs, float* outputs, float* kept, int64_t keeps) {
  forward(*n, parts, inputs, outputs, kept, keeps);
}

EXPORTED void rlx_backward(const Networks* n, const float* const* parts, const float* kept, const float* output_slopes,
                           float* const* gradients, float* input_slopes, float* scratch) {
  backward(*n, parts, kept, output_slopes, gradients, input_slopes, scratch);
}

EXPORTED void rlx_adam(const Descent* descent, const float* const* gradients, const int64_t* sizes, int64_t parts) {
  adam(*descent, gradients, sizes, parts);
}

EXPORTED void rlx_gather(const void* table, const int64_t* rows, const double* center, const double* gain, float* out,
                         int64_t width, int64_t count, int64_t batch, int64_t value_bytes) {
  if (value_bytes == 4) gather((const float*)table, width, rows, count, batch, center, gain, out);
  else gather((const double*)table, width, rows, count, batch, center, gain, out);
}
