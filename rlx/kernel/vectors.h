// Vectors of LANES floats, which the compiler maps onto the instruction set's registers.

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int Integers __attribute__((vector_size(4 * LANES), aligned(4)));

static inline Vector& at(float* place) { return *(Vector*)place; }
static inline Vector at(const float* place) { return *(const Vector*)place; }
static inline Vector splat(float value) { return value - Vector{}; }
static inline Vector choose(Integers mask, Vector yes, Vector no) {
  return (Vector)((mask & (Integers)yes) | (~mask & (Integers)no));
}
static inline Vector relu(Vector x) { return choose(x < 0, Vector{}, x); }  // NaN stays NaN

static inline Vector root(Vector x) {
  for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

static inline Four folded(Vector x) {
  Four sum = {x[0], x[1], x[2], x[3]};
  UNROLLED for (int lane = 4; lane < LANES; lane += 4) sum += Four{x[lane], x[lane + 1], x[lane + 2], x[lane + 3]};
  return sum;
}

// Adds lanes that are GAP apart. The sums from a and from b take turns, GAP at a time.
template <int GAP, int... L>
static inline Vector paired(Vector a, Vector b, std::integer_sequence<int, L...>) {
  return Vector{(L & GAP ? b[L & ~GAP] : a[L])...} + Vector{(L & GAP ? b[L] : a[L | GAP])...};
}

// The sum of each one's lanes.
static inline Four totals(Vector a, Vector b, Vector c, Vector d) {
  constexpr auto lanes = std::make_integer_sequence<int, LANES>();
  return folded(paired<2>(paired<1>(a, b, lanes), paired<1>(c, d, lanes), lanes));
}

static inline float total(Vector x) {
  Four sum = folded(x);
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

static inline void copy(float* to, const float* from, int count) {
  int done = 0;
  for (; done + LANES <= count; done += LANES) {
    Vector values = at(from + done);
    IN_REGISTER(values);  // or GCC calls a general copy, which is slow to start
    at(to + done) = values;
  }
  if (done < count) memcpy(to + done, from + done, 4 * (count - done));
}

// e^x = 2^n e^r, where n is whole and |r| < ln(2) / 2, so that Taylor's series is exact to float32 by r^7.
static inline Vector exponential(Vector x) {
  x = choose(x < -87, splat(-87), choose(x > 87, splat(87), x));
  Vector shifted = x * 1.44269504f + 12582912.f, n = shifted - 12582912.f;  // 1.5 * 2^23 rounds to a whole number
  Vector r = x - n * 0.693359375f + n * 2.12194440e-4f, sum = splat(1.f / 5040);
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f}) sum = sum * r + term;
  return sum * (Vector)((((Integers)shifted + 127) & 255) << 23);
}
