// The class Network of models.py.
data {
  int N;
  int p;
  int H;
  matrix[N, p + 1] X;  // the last column is 1
  vector[N] y;
}
transformed data {
  vector[4] rate = 0.25 * 0.05^2 * [1, 1, 1.0 / H, 1]';
  vector[4] count = [p * H, H, H, N]';
}
parameters {
  matrix[p + 1, H] W;
  vector[H] v;
  real c;
  vector[4] log_precision;
}
model {
  // tanh(a) = 2 inv_logit(2 a) - 1, and only inv_logit is vectorised.
  matrix[N, H] sums = X * (2 * W);
  vector[N] f = inv_logit(sums) * (2 * v) + (c - sum(v));
  vector[p + 1] by_row = rows_dot_self(W);
  vector[4] squares = [sum(by_row[1:p]), by_row[p + 1], dot_self(v), dot_self(y - f)]';
  target += dot_product(0.25 + 0.5 * count, log_precision) - 0.5e-4 * square(c);
  target += -dot_product(rate + 0.5 * squares, exp(log_precision));
}
