// The class Survival of survival.py. Nothing takes single elements of a vector of unknowns in a
// loop, so that stanc can store each vector as one node of the gradient's tape.
data {
  int N;  // rows
  int B;  // the first rows, whose event lies between two times
  int E;  // the first rows, which have an event, if there are several units
  int p;
  int n;  // intervals
  int G;  // groups
  int H;  // units
  int K;  // precisions
  int<lower=0, upper=1> is_scaled;
  int<lower=0, upper=1> is_partial;
  int<lower=0, upper=1> is_whitened;
  int<lower=0, upper=1> by_matrix;

  matrix[N, p] inputs;
  array[G > 0 ? N : 0] int group;
  array[N] int interval;
  vector[N] past;
  array[B] int upper_interval;
  vector[B] upper_past;
  vector[n] widths;
  matrix[by_matrix * N, by_matrix * n] exposure;
  matrix[by_matrix * B, by_matrix * n] bracket_exposure;

  real level;
  matrix[n, n] shapes;
  vector[K] shape;
  vector[K] rate;
  array[H * (p + n + G)] int owner;
  vector[size(owner)] penalty;
  vector[size(owner)] fixed;
  vector[size(owner)] statistic;

  vector[size(owner)] centre;
  vector[size(owner)] steady;
  vector[size(owner)] following;
  vector[(1 - is_whitened) * size(owner)] sds;
  matrix[is_whitened * size(owner), is_whitened * size(owner)] root;
}
transformed data {
  int W = size(owner);
  array[E] int event_interval = interval[1:E];
}
parameters {
  vector[W] standard;
  vector[K] logs;
}
model {
  vector[K] learnt = exp(logs);
  vector[W] precision = penalty .* learnt[owner] + fixed;
  vector[W] spread;
  vector[W] weights;
  vector[E] total_hazard;
  if (is_whitened) {
    spread = root * standard;
  } else {
    spread = sds .* standard;
  }
  if (is_scaled) {
    vector[W] log_scale = -0.5 * log(steady + following .* precision);
    vector[W] scale = exp(log_scale);
    if (is_partial) {
      weights = (centre .* scale + spread) .* scale;
    } else {
      weights = (centre + spread) .* scale;
    }
    target += sum(log_scale);
  } else {
    weights = centre + spread;
  }
  target += dot_product(shape, logs) - dot_product(rate, learnt);
  target += dot_product(weights, statistic - 0.5 * precision .* weights);

  for (unit in 1:H) {
    int at = (unit - 1) * (p + n + G);
    vector[n] hazard = exp(level + shapes * segment(weights, at + p + 1, n));
    vector[N] risk;
    if (G > 0) {
      vector[G] frailty = segment(weights, at + p + n + 1, G);
      risk = exp(inputs * segment(weights, at + 1, p) + frailty[group]);
    } else {
      risk = exp(inputs * segment(weights, at + 1, p));
    }
    if (by_matrix) {
      target += -dot_product(risk, exposure * hazard);
      if (B > 0) {
        target += sum(log1m_exp(-head(risk, B) .* (bracket_exposure * hazard)));
      }
    } else {
      vector[n] whole = widths .* hazard;
      vector[n] before = cumulative_sum(whole) - whole;
      vector[N] cumulative = before[interval] + hazard[interval] .* past;
      target += -dot_product(risk, cumulative);
      if (B > 0) {
        vector[B] at_upper = before[upper_interval] + hazard[upper_interval] .* upper_past;
        target += sum(log1m_exp(head(risk, B) .* (head(cumulative, B) - at_upper)));
      }
    }
    if (E > 0) {
      if (unit == 1) {
        total_hazard = head(risk, E) .* hazard[event_interval];
      } else {
        total_hazard = total_hazard + head(risk, E) .* hazard[event_interval];
      }
    }
  }
  if (E > 0) {
    target += sum(log(total_hazard));
  }
}
