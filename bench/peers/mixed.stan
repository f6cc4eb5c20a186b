// The class Mixed of mixed.py.
data {
  int N;  // rows
  int p;
  int G;  // group effects
  int K;  // group terms
  int n;  // the first term's effects
  int<lower=0, upper=1> is_binary;
  int<lower=0, upper=1> is_tied;
  array[N] int y;
  matrix[N, p] inputs;
  matrix[p, p] whitening;
  real level;
  array[G] int term;
  array[K, N] int places;
  array[K] vector[N] slopes;
  array[K] int has_slopes;

  vector[G] share;
  matrix[G, p] absorbed;
  vector[p + G + K + is_tied] centre;
  vector[size(centre)] scale;
}
parameters {
  vector[size(centre)] x;
}
model {
  vector[size(centre)] all = centre + scale .* x;
  vector[p] coef = head(all, p);
  vector[K] log_sds = segment(all, p + G + 1, K);
  vector[G] each = log_sds[term];
  vector[G] centring = share .* each;
  vector[G] scores = (segment(all, p + 1, G) - absorbed * coef) .* exp(-centring);
  vector[G] effects = scores .* exp(each);
  vector[N] eta = level + effects[places[1]];
  target += -0.5 * (dot_self(whitening * coef) + dot_self(scores)) - sum(centring);
  target += sum(log_sds - 2 * log1p(exp(2 * log_sds) / (3 * 2.5^2)));
  if (is_tied) {
    real r = tanh(sum(tail(all, 1)));
    vector[n] b = segment(scores, n + 1, n);
    target += (dot_self(b) - dot_self(b - r * head(scores, n)) / (1 - r^2)) / 2;
    target += (1 - n / 2.0) * log1m(r^2);
  }
  for (k in 2:K) {
    if (has_slopes[k]) {
      eta = eta + effects[places[k]] .* slopes[k];
    } else {
      eta = eta + effects[places[k]];
    }
  }
  if (is_binary) {
    y ~ bernoulli_logit_glm(inputs, eta, coef);
  } else {
    y ~ poisson_log_glm(inputs, eta, coef);
  }
}
