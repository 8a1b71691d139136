// Adam's step, with each member's own rate, and a target network's step in the same pass.

static void adam(const Descent& d, const float* const* gradients, const int64_t* sizes, int parts) {
  const float first_bias = 1 - pow(0.9, d.steps), second_bias = 1 / sqrt(1 - pow(0.999, d.steps));
  int64_t parameters = 0;
  for (int part = 0; part < parts; part++) parameters += sizes[part];
  for (int net = 0; net < d.count; net++) {
    const int member = net / d.copies;
    const float rate = d.rates[member] / first_bias, decay = d.decays ? d.decays[member] : 0;
    const float target_rate = d.target ? d.target_rates[member] : 0;
    int64_t done = 0;
    for (int part = 0; part < parts; done += sizes[part++]) {
      const float* __restrict gradient = gradients[part] + net * sizes[part];
      float* __restrict weight = d.weights + net * d.stride + done;
      float* __restrict target = d.target ? d.target + net * d.stride + done : nullptr;
      float* __restrict mean = d.means + net * parameters + done;
      float* __restrict square = d.squares + net * parameters + done;
      for (int64_t i = 0; i < sizes[part]; i++) {
        const float slope = gradient[i] + decay * weight[i];
        const float m = mean[i] + 0.1f * (slope - mean[i]), s = 0.999f * square[i] + 0.001f * slope * slope;
        // A dead unit's moments would decay into subnormal numbers, which are many times slower.
        mean[i] = __builtin_fabsf(m) < 1e-30f ? 0 : m, square[i] = s < 1e-30f ? 0 : s;
        weight[i] -= rate * m / (__builtin_sqrtf(s) * second_bias + 1e-8f);
        if (target) target[i] += target_rate * (weight[i] - target[i]);
      }
    }
  }
}
