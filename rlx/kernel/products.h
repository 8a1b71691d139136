// Matrix products. ROWS by COLUMNS vectors are the sums that fit in the instruction set's registers.
//
// Activations are [feature, batch]. Each sum has one order, so a result does not depend on the other networks.

// What a product does with its sums before it stores them.
enum Finish { STORE, BIAS, BIAS_RELU, RELU_SLOPE };

struct Product {
  int rows, depth;
  const float* weights;  // [row, depth] before a bias; otherwise as `transpose` leaves them
  const float* in;
  float* out;
  const float* extra;  // the biases; for RELU_SLOPE, the layer's outputs
  int64_t pitch;       // between the rows of in and of out
};

template <int R, int C, Finish F>
static inline void tile(const Product& p, int row, int column) {
  Vector sums[R][C];
  UNROLLED for (int r = 0; r < R; r++)
    UNROLLED for (int c = 0; c < C; c++) sums[r][c] = splat(F == BIAS || F == BIAS_RELU ? p.extra[row + r] : 0);
  const int64_t pitch = p.pitch, row_step = F == BIAS || F == BIAS_RELU ? p.depth : 1, depth_step = F == BIAS || F == BIAS_RELU ? 1 : R;
  const float *weights = p.weights + (int64_t)row * p.depth, *in = p.in + column;
  const float* outputs = F == RELU_SLOPE ? p.extra + row * pitch + column : nullptr;
  float* out = p.out + row * pitch + column;
  UNROLLED for (int r = 0; r < R; r++)
    UNROLLED for (int c = 0; c < C * LANES; c += 16) {
      __builtin_prefetch(out + r * pitch + c);
      if (F == RELU_SLOPE) __builtin_prefetch(outputs + r * pitch + c);
    }
  _Pragma("GCC unroll 4") for (int k = p.depth; k; k--, weights += depth_step, in += pitch)
    UNROLLED for (int r = 0; r < R; r++)
      UNROLLED for (int c = 0; c < C; c++) sums[r][c] += weights[r * row_step] * at(in + c * LANES);
  UNROLLED for (int r = 0; r < R; r++)
    UNROLLED for (int c = 0; c < C; c++) {
      Vector sum = F == BIAS_RELU ? relu(sums[r][c]) : sums[r][c];
      if (F == RELU_SLOPE) sum = choose(at(outputs + r * pitch + c * LANES) <= 0, Vector{}, sum);
      at(out + r * pitch + c * LANES) = sum;
    }
}

// out = finish(weights in), for a number of columns that is a multiple of LANES.
template <Finish F>
static void multiply(const Product& p, int columns) {
  const int most = p.rows / ROWS * ROWS, fours = most + (p.rows - most) / 4 * 4;
  int column = 0;
  for (; column + COLUMNS * LANES <= columns; column += COLUMNS * LANES) {
    for (int row = 0; row < most; row += ROWS) tile<ROWS, COLUMNS, F>(p, row, column);
    if (most < fours) tile<4, COLUMNS, F>(p, most, column);
  }
  for (; column < columns; column += LANES) {
    for (int row = 0; row < most; row += ROWS) tile<ROWS, 1, F>(p, row, column);
    if (most < fours) tile<4, 1, F>(p, most, column);
  }
  for (int row = fours; row < p.rows; row++) {
    for (column = 0; column + 8 * LANES <= columns; column += 8 * LANES) tile<1, 8, F>(p, row, column);
    for (; column < columns; column += LANES) tile<1, 1, F>(p, row, column);
  }
}

template <int R>
static inline void transpose_tile(const float* from, int rows, int depth, float* to) {
  for (int64_t k = 0; k < depth; k++) memcpy(to + k * R, from + k * rows, 4 * R);
}

// From [depth, row] to the order in which `multiply` reads a matrix of [row, depth]: [tile, depth, row of the tile].
static const float* transpose(const float* weights, int rows, int depth, float* out) {
  for (int64_t row = 0, tall; row < rows; row += tall) {
    tall = rows - row >= ROWS ? ROWS : rows - row >= 4 ? 4 : 1;
    (tall == ROWS ? transpose_tile<ROWS> : tall == 4 ? transpose_tile<4> : transpose_tile<1>)(weights + row, rows, depth, out + row * depth);
  }
  return out;
}

// A weight's gradient is the product of two rows along the batch, so nothing needs transposing.
template <int R, int C>
static void dots(const float* slopes, const float* in, int64_t pitch, int columns, float* out, int64_t inputs) {
  Vector sums[R][4] = {};
  _Pragma("GCC unroll 2") for (int k = 0; k < columns; k += LANES) {
    Vector held[R];
    UNROLLED for (int r = 0; r < R; r++) held[r] = at(slopes + r * pitch + k);
    UNROLLED for (int c = 0; c < C; c++) {
      Vector value = at(in + c * pitch + k);
      IN_REGISTER(value);  // or GCC loads it again for each use
      UNROLLED for (int r = 0; r < R; r++) sums[r][c] += held[r] * value;
    }
  }
  UNROLLED for (int r = 0; r < R; r++) {
    Four row = totals(sums[r][0], sums[r][1], sums[r][2], sums[r][3]);
    if (C == 4) *(Four*)(out + r * inputs) += row;
    else UNROLLED for (int c = 0; c < C; c++) out[r * inputs + c] += row[c];
  }
}

static void add_gradients(const float* slopes, int outputs, const float* in, int inputs, int64_t pitch, int columns,
                          float* weights, float* biases) {
  constexpr decltype(&dots<1, 1>) by_size[3][4] = {{dots<1, 1>, dots<1, 2>, dots<1, 3>, dots<1, 4>},
                                                   {dots<2, 1>, dots<2, 2>, dots<2, 3>, dots<2, 4>},
                                                   {dots<3, 1>, dots<3, 2>, dots<3, 3>, dots<3, 4>}};
  for (int first = 0; first < inputs; first += 16)  // so many rows of `in` stay in the first cache
    for (int64_t o = 0; o < outputs; o += 3)
      for (int i = first; i < least(first + 16, inputs); i += 4)
        by_size[least(3, outputs - o) - 1][least(4, inputs - i) - 1](
            slopes + o * pitch, in + i * pitch, pitch, columns, weights + o * inputs + i, inputs);
  for (int o = 0; o < outputs; o += 4) {
    Vector sums[4] = {};
    for (int k = 0; k < columns; k += LANES)
      UNROLLED for (int r = 0; r < 4; r++) sums[r] += at(slopes + least(o + r, outputs - 1) * pitch + k);
    for (int r = 0; r < least(4, outputs - o); r++) biases[o + r] += total(sums[r]);
  }
}
