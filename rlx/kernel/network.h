// Whole networks, forward and backward. Each goes through the batch a chunk at a time, so its values stay in the cache.

static inline Vector sigmoid(Vector x) { return 1 / (1 + exponential(-x)); }

static inline Vector activate(int kind, Vector x) {
  return kind == RELU ? relu(x) : kind == SILU ? x * sigmoid(x) : 2 * sigmoid(2 * x) - 1;
}

static inline Vector through_activation(int kind, Vector x, Vector slope) {
  if (kind == RELU) return choose(x <= 0, Vector{}, slope);
  Vector s = sigmoid(kind == SILU ? x : 2 * x);
  return slope * (kind == SILU ? s * (1 + x * (1 - s)) : 4 * s * (1 - s));
}

// One hidden layer of one network, on some columns of a chunk.
struct Hidden {
  const Networks& networks;
  int size, columns;
  int64_t pitch;
  const float *gain, *shift;

  template <typename Work>
  void each(Work work) const {
    for (int row = 0; row < size; row++)
      for (int column = 0; column < columns; column += LANES) work(row, row * pitch + column, column);
  }

  // out is what the layer norm takes, standardised. `scales` gets each column's 1 / deviation.
  void standardise(const float* sums, float* out, float* scales) const {
    float means[CHUNK] = {}, variances[CHUNK] = {};
    const int kind = networks.activation, after = networks.norm == AFTER;
    each([&](int, int64_t i, int c) { at(means + c) += at(out + i) = after ? activate(kind, at(sums + i)) : at(sums + i); });
    for (int c = 0; c < columns; c += LANES) at(means + c) /= (float)size;
    each([&](int, int64_t i, int c) {
      Vector centred = at(out + i) -= at(means + c);
      at(variances + c) += centred * centred;
    });
    for (int c = 0; c < columns; c += LANES) at(scales + c) = 1 / root(at(variances + c) / (float)size + 1e-5f);
    each([&](int, int64_t i, int c) { at(out + i) *= at(scales + c); });
  }

  void forward(const float* sums, float* out) const {
    const int kind = networks.activation, before = networks.norm == BEFORE;
    if (!networks.norm) return each([&](int, int64_t i, int) { at(out + i) = activate(kind, at(sums + i)); });
    float scales[CHUNK];
    standardise(sums, out, scales);
    each([&](int row, int64_t i, int) {
      Vector normed = at(out + i) * gain[row] + shift[row];
      at(out + i) = before ? activate(kind, normed) : normed;
    });
  }

  // Turns the slopes for the layer's outputs into those for its sums. The two gradients may be null.
  void backward(const float* sums, float* slopes, float* standard, float* for_gain, float* for_shift) const {
    const int kind = networks.activation, before = networks.norm == BEFORE;
    if (networks.norm) {
      float scales[CHUNK], means[CHUNK] = {}, leanings[CHUNK] = {};
      standardise(sums, standard, scales);
      Vector gain_sum = {}, shift_sum = {};
      each([&](int row, int64_t i, int c) {
        Vector slope = at(slopes + i), value = at(standard + i);
        if (before) slope = through_activation(kind, value * gain[row] + shift[row], slope);
        gain_sum += slope * value, shift_sum += slope;
        at(slopes + i) = slope *= gain[row];
        at(means + c) += slope, at(leanings + c) += slope * value;
        if (c + LANES < columns) return;
        if (for_gain) for_gain[row] += total(gain_sum), for_shift[row] += total(shift_sum);
        gain_sum = shift_sum = Vector{};
      });
      each([&](int, int64_t i, int c) {
        Vector shared = (at(means + c) + at(standard + i) * at(leanings + c)) * (1.f / size);
        at(slopes + i) = (at(slopes + i) - shared) * at(scales + c);
      });
    }
    if (!before) each([&](int, int64_t i, int) { at(slopes + i) = through_activation(kind, at(sums + i), at(slopes + i)); });
  }
};

static inline int whole_vectors(int columns) { return (columns + LANES - 1) / LANES * LANES; }

static Hidden hidden(const Networks& n, const float* const* parts, int64_t offset, int layer, int columns) {
  const float* const* norm = n.norm ? parts + 2 * (n.depth + layer) : nullptr;
  return {n, n.sizes[layer + 1], columns, n.pitch(), norm ? norm[0] + offset : nullptr, norm ? norm[1] + offset : nullptr};
}

// Copies some columns of a batch into a chunk. Zeros fill the last vector, and add nothing to any gradient.
static void take(const float* from, int64_t batch, int rows, int columns, float* to, int64_t pitch) {
  for (int row = 0; row < rows; row++) {
    at(to + row * pitch + whole_vectors(columns) - LANES) = Vector{};
    copy(to + row * pitch, from + row * batch, columns);
  }
}

static void forward(const Networks& n, const float* const* parts, const float* inputs, float* outputs, float* kept, int keeps) {
  const int64_t pitch = n.pitch();
  for (int net = 0; net < n.count; net++)
    for (int64_t first = 0; first < n.batch; first += STRIP) {
      const int given = (int)least(STRIP, n.batch - first), columns = whole_vectors(given);
      float* in = keeps ? kept + n.kept_at(net, first) : kept;
      take(inputs + (int64_t)(net / n.sharing) * n.sizes[0] * n.batch + first, n.batch, n.sizes[0], given, in, pitch);
      for (int layer = 0; layer < n.depth; layer++) {
        const int size = n.sizes[layer + 1], before = n.sizes[layer];
        const float *weights = parts[2 * layer] + net * n.stride, *biases = parts[2 * layer + 1] + net * n.stride;
        const Product product = {size, before, weights, in, in + before * pitch, biases, pitch};
        const bool is_hidden = layer + 1 < n.depth;
        (is_hidden && n.plain() ? multiply<BIAS_RELU> : multiply<BIAS>)(product, columns);
        in = product.out;
        if (is_hidden && !n.plain()) {
          hidden(n, parts, net * n.stride, layer, columns).forward(in, in + size * pitch);
          in += size * pitch;
        }
      }
      for (int row = 0; row < n.sizes[n.depth]; row++)
        copy(outputs + ((int64_t)net * n.sizes[n.depth] + row) * n.batch + first, in + row * pitch, given);
    }
}

// `gradients` has a dense [network, ...] array for each part. It may be null, and so may `input_slopes`.
static void backward(const Networks& n, const float* const* parts, const float* kept, const float* output_slopes,
                     float* const* gradients, float* input_slopes, float* scratch) {
  const int64_t pitch = n.pitch(), room = n.widest() * pitch;
  const int outputs = n.sizes[n.depth];
  for (int net = 0; net < n.count; net++)
    for (int64_t first = 0; first < n.batch; first += CHUNK) {
      auto gradient = [&](int part, int64_t size) {
        float* own = gradients ? gradients[part] + net * size : nullptr;
        if (own && !first) memset(own, 0, 4 * size);
        return own;
      };
      const int given = (int)least(CHUNK, n.batch - first), columns = whole_vectors(given);
      const float* in = kept + n.kept_at(net, first) + (n.kept_rows() - outputs) * pitch;
      float *slopes = scratch, *next = scratch + room;
      take(output_slopes + (int64_t)net * outputs * n.batch + first, n.batch, outputs, given, slopes, pitch);
      for (int layer = n.depth - 1; layer >= 0; layer--) {
        const int size = n.sizes[layer + 1], before = n.sizes[layer];
        in -= before * pitch;
        if (gradients)
          add_gradients(slopes, size, in, before, pitch, columns, gradient(2 * layer, (int64_t)size * before), gradient(2 * layer + 1, size));
        if (!layer && !input_slopes) break;
        const float* weights = transpose(parts[2 * layer] + net * n.stride, before, size, scratch + 3 * room);
        const Product product = {before, size, weights, slopes, next, in, pitch};
        (layer && n.plain() ? multiply<RELU_SLOPE> : multiply<STORE>)(product, columns);
        next = slopes, slopes = product.out;
        if (layer && !n.plain()) {
          in -= before * pitch;
          const int part = 2 * (n.depth + layer - 1);
          float *for_gain = n.norm ? gradient(part, before) : nullptr, *for_shift = n.norm ? gradient(part + 1, before) : nullptr;
          hidden(n, parts, net * n.stride, layer - 1, columns).backward(in, slopes, scratch + 2 * room, for_gain, for_shift);
        }
      }
      for (int row = 0; input_slopes && row < n.sizes[0]; row++) {
        float* to = input_slopes + ((int64_t)(net / n.sharing) * n.sizes[0] + row) * n.batch + first;
        if (net % n.sharing == 0) memset(to, 0, 4 * given);
        for (int column = 0; column < given; column++) to[column] += slopes[row * pitch + column];
      }
    }
}
