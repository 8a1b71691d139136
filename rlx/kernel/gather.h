// Batches from a table: rows are picked, scaled in float64 as `Scaler.scale` does, and turned to [column, batch].

template <typename Value>
static void gather(const Value* table, int width, const int64_t* rows, int64_t count, int64_t batch, const double* center,
                   const double* gain, float* out) {
  constexpr int GROUP = 16;  // rows that fill a cache line of each column
  for (int64_t start = 0; start < count; start += batch, out += width * batch)
    for (int64_t first = 0; first < batch; first += GROUP) {
      const int64_t given = least(GROUP, batch - first), *own = rows + start + first;
      for (int64_t next = start + first + given, end = least(next + GROUP, count); next < end; next++)
        for (int column : {0, width / 2, width - 1}) __builtin_prefetch(table + rows[next] * width + column);
      for (int column = 0; column < width; column++)
        for (int row = 0; row < given; row++)
          out[column * batch + first + row] = (table[own[row] * width + column] - center[column]) * gain[column];
    }
}
