// The class Network of network.py.
data {
  int N;
  int p;
  int H;
  int<lower=0, upper=1> is_scaled;
  matrix[N, p + 1] X;  // the last column is 1
  vector[N] y;
}
transformed data {
  vector[4] rate = 0.25 * 0.05^2 * [1, 1, 1.0 / H, 1]';
  vector[4] is_centred = 1 - is_scaled * [1, 1, 1, 0]';
  vector[4] count = is_centred .* [p * H, H, H, N]';
  array[p + 1] int owner = append_array(rep_array(1, p), {2});
}
parameters {
  matrix[p + 1, H] W;
  vector[H] v;
  real c;
  vector[4] log_precision;
}
model {
  vector[4] scale = exp(-0.5 * is_scaled * log_precision);
  vector[p + 1] row_scale = 2 * scale[owner];
  real v_scale = scale[3];
  // tanh(a) = 2 inv_logit(2 a) - 1, and only inv_logit is vectorised.
  matrix[N, H] sums = X * diag_pre_multiply(row_scale, W);
  vector[N] f = inv_logit(sums) * (2 * v_scale * v) + (c - v_scale * sum(v));
  vector[p + 1] by_row = rows_dot_self(W);
  vector[4] squares = [sum(by_row[1:p]), by_row[p + 1], dot_self(v), dot_self(y - f)]';
  vector[4] on_squares = exp(is_centred .* log_precision);
  target += dot_product(0.25 + 0.5 * count, log_precision) - 0.5e-4 * square(c);
  target += -dot_product(rate, exp(log_precision)) - 0.5 * dot_product(squares, on_squares);
}
