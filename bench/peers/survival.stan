// The class Survival of models.py.
data {
  int N;
  int p;
  int n;
  matrix[N, p] inputs;  // centred, whitened, and sorted by final interval
  vector[N] last_exposure;
  array[n] int first;  // each interval's rows
  array[n] int count;
  vector[n] events;
  vector[p] event_inputs;
  real width;
  real level;
  matrix[n, n] roughness;
}
parameters {
  vector[p] coef;
  vector[n] shift;
  real log_ridge;
  real log_smooth;
}
model {
  vector[n] log_hazard = level + shift;
  vector[n] hazard = exp(log_hazard);
  vector[N] risk = exp(inputs * coef);
  real before = 0;
  target += log_ridge - 0.01 * exp(log_ridge) + log_smooth - 0.01 * exp(log_smooth);
  target += 0.5 * p * log_ridge - 0.5 * exp(log_ridge) * dot_self(coef);
  target += 0.5 * (n - 1) * log_smooth - 0.5 * exp(log_smooth) * dot_product(shift, roughness * shift);
  target += -0.125 * square(sum(shift) / n);
  target += dot_product(events, log_hazard) + dot_product(event_inputs, coef);
  for (k in 1:n) {
    int a = first[k];
    int b = a + count[k] - 1;
    if (count[k] > 0) {
      target += -(before * sum(risk[a:b]) + hazard[k] * dot_product(risk[a:b], last_exposure[a:b]));
    }
    before += width * hazard[k];
  }
}
