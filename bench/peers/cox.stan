// The class Cox of cox.py.
data {
  int N;  // rows, the latest first
  int E;  // events
  int p;
  matrix[N, p] inputs;
  vector[p] event_sums;
  array[E] int after;
  array[E] int before;
  vector[E] share;
  vector[p] mode;
  matrix[p, p] root;
}
transformed data {
  // A sum over no rows has no place among the cumulative sums, so it gets a weight of zero.
  array[E] int earlier;
  vector[E] earlier_share;
  vector[E] later_share = 1 - share;
  for (e in 1:E) {
    earlier[e] = max(before[e], 1);
    earlier_share[e] = share[e] * (before[e] > 0);
  }
}
parameters {
  vector[p + 1] x;
}
model {
  vector[p] coef = mode + root * head(x, p);
  real log_precision = x[p + 1];
  vector[N] sums = cumulative_sum(exp(inputs * coef));
  target += dot_product(event_sums, coef);
  target += -sum(log(later_share .* sums[after] + earlier_share .* sums[earlier]));
  target += (p + 2) / 2.0 * log_precision - exp(log_precision) * (1.5 + dot_self(coef) / 2);
}
