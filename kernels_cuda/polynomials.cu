// Sums of a compact polynomial kernel, with a thread for each target. gpukde/backends/base.py
// defines them. Targets come in spatial order, so the threads of a warp take nearly the same walk.

// The kernel's polynomial, where 1 - q is this depth inside the edge. No terms means a constant.
template <int TERMS> INLINE double at_depth(double depth, const double* profile) {
  if (!(depth > 0)) return 0;
  double value = TERMS ? depth : 1;
#pragma unroll
  for (int i = 1; i < TERMS; ++i) value = (value + profile[i]) * depth;
  return value;
}

template <int D, int TERMS, bool PRODUCT>
INLINE double kernel_at(const double* y, const double* profile) {
  double value = 1;
  FOR_AXES(k, D) {
    if (!PRODUCT) value -= y[k] * y[k];
    else if (TERMS) value *= at_depth<TERMS>(1 - y[k] * y[k], profile);
    else value *= -1 <= y[k] && y[k] < 1;
  }
  return PRODUCT ? value : at_depth<TERMS>(value, profile);
}

// By Horner's rule on each axis. One ends where its power has fallen to 0.
template <int D>
INLINE double node_polynomial(const double* coefficients, const Index* powers, Index terms,
                              const double* y) {
  double outer = 0, middle = 0, inner = 0;
  for (Index j = terms - 1; j >= 0; --j) {
    inner = inner * y[D - 1] + coefficients[j];
    if (powers[j * D + D - 1]) continue;
    middle = middle * y[D - 2] + inner;
    inner = 0;
    if (D == 2 || powers[j * D + 1]) continue;
    outer = outer * y[0] + middle;
    middle = 0;
  }
  return D == 3 ? outer : middle;
}

template <int D, int TERMS, bool PRODUCT>
__global__ void polynomial_sums(const double* rows, Index n, const double* weights,
                                Index weight_step, const double* boxes, Index leaves, Index leaf,
                                const double* matrix, const double* coefficients,
                                const Index* powers, Index terms, const double* profile,
                                const double* targets, Index m, double* out) {
  const Index target = thread_index();
  if (target >= m) return;
  double x[D], y[D], sum = 0;
  FOR_AXES(k, D) x[k] = targets[target * D + k];
  // The next node to try, which is 0 at the end, and how many leaves it holds.
  for (Index node = 1, level = leaves; node;) {
    const Index begin = (node * level - leaves) * leaf;
    if (begin >= n) break;
    const double* box = boxes + node * 2 * D;
    transform<D, true>(x, rows + begin * D, matrix, y);
    double nearest = 0, farthest = 0;  // squared distances to the node's box
    FOR_AXES(k, D) {
      y[k] -= box[k];
      const double gap = larger(fabs(y[k]) - box[D + k], 0.0), span = fabs(y[k]) + box[D + k];
      // A box that has overflowed gives no number, and is then opened.
      const double reach = smaller(span * span, 2.0);
      nearest = PRODUCT ? larger(gap * gap, nearest) : nearest + gap * gap;
      farthest = PRODUCT ? larger(reach, farthest) : farthest + reach;
    }
    if (farthest < 1 - NEAR_EDGE) {
      sum += node_polynomial<D>(coefficients + node * terms, powers, terms, y);
    } else if (nearest <= 1 + NEAR_EDGE) {
      if (level > 1) {
        node *= 2;
        level /= 2;
        continue;
      }
      double pairs = 0;
      for (Index row = begin; row < smaller(begin + leaf, n); ++row) {
        transform<D, true>(x, rows + row * D, matrix, y);
        pairs += weight_of(weights, weight_step, row) * kernel_at<D, TERMS, PRODUCT>(y, profile);
      }
      sum += pairs;
    }
    // Up past every right child, and past the root to 0.
    for (; node % 2; node /= 2) level *= 2;
    node += node > 0;
  }
  out[target] = sum;
}
