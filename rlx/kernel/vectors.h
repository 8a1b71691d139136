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

static inline float total(Vector x) {
  typedef float Four __attribute__((vector_size(16)));
  Four fours[LANES / 4], sum = {};
  memcpy(fours, &x, sizeof x);
  for (Four four : fours) sum += four;
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

// e^x = 2^n e^r, where n is whole and |r| < ln(2) / 2, so that Taylor's series is exact to float32 by r^7.
static inline Vector exponential(Vector x) {
  x = choose(x < -87, splat(-87), choose(x > 87, splat(87), x));
  Vector shifted = x * 1.44269504f + 12582912.f, n = shifted - 12582912.f;  // 1.5 * 2^23 rounds to a whole number
  Vector r = x - n * 0.693359375f + n * 2.12194440e-4f, sum = splat(1.f / 5040);
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f}) sum = sum * r + term;
  return sum * (Vector)((((Integers)shifted + 127) & 255) << 23);
}
