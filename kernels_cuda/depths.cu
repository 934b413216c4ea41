// Rows along Hilbert's curve, the moments of their cells, and sums of a power of the depth.
// gpukde/backends/base.py and depth_trees.py define what they compute.

// The rows of a table that follow the D coordinates.
enum { WEIGHT, VARIANCE, RANGE, DOUBT };
enum { SQUARED_RADIUS = 2, SQUARED_COVARIANCES };

// A thread for each row. A step takes LEVELS bits of each coordinate.
template <int D, int LEVELS>
__global__ void curve_keys(const double* rows, Index n, const double* origin, const double* matrix,
                           const double* offset, const Index* table, Index bits, Index index_bits,
                           Index* out) {
  const Index row = thread_index();
  if (row >= n) return;
  const Index digit_mask = (1 << D * LEVELS) - 1;
  double y[D];
  transform<D, false>(rows + row * D, origin, matrix, y);
  Index cell[D], position = 0, entry = 0;
  bool is_inside = true;
  FOR_AXES(k, D) {
    y[k] += offset[k];
    is_inside = is_inside && y[k] >= 0 && y[k] < (1LL << bits);
    cell[k] = is_inside ? (Index)y[k] : 0;
  }
  for (Index shift = (bits - 1) / LEVELS * LEVELS; shift >= 0; shift -= LEVELS) {
    Index index = entry & ~digit_mask;
    FOR_AXES(k, D) index |= (cell[k] >> shift & ((1 << LEVELS) - 1)) << k * LEVELS;
    entry = table[index];
    position = position << D * LEVELS | (entry & digit_mask);
  }
  out[row] = (is_inside ? position : 1LL << D * bits) << index_bits | row;
}

// A thread for each run. The tables have n and `stride` columns.
template <int D>
__global__ void run_moments(const double* table, Index n, const Index* edges, Index runs,
                            double* out, Index stride) {
  const Index run = thread_index();
  if (run >= runs) return;
  const Index begin = edges[run], end = edges[run + 1];
  const double* weights = table + (D + WEIGHT) * n;
  double weight = 0, mean[D] = {}, covariances[D * D] = {}, farthest = 0;
  // Measured from the first row, a long run's mean rounds no more than that row does.
  for (Index i = begin; i < end; ++i) {
    weight += weights[i];
    FOR_AXES(k, D) mean[k] += weights[i] * (table[k * n + i] - table[k * n + begin]);
  }
  const double divisor = weight > 0 ? weight : 1;
  FOR_AXES(k, D) mean[k] = table[k * n + begin] + mean[k] / divisor;
  for (Index i = begin; i < end; ++i) {
    const double share = weights[i] / divisor;
    double y[D], square = 0;
    FOR_AXES(k, D) y[k] = table[k * n + i] - mean[k];
    FOR_AXES(k, D) {
      square += y[k] * y[k];
      FOR_AXES(j, D) covariances[k * D + j] += share * y[k] * y[j];
    }
    farthest = larger(farthest, square);
  }
  double variance = 0, squares = 0;
  FOR_AXES(k, D) {
    out[k * stride + run] = mean[k];
    variance += covariances[k * D + k];
    FOR_AXES(j, D) squares += covariances[k * D + j] * covariances[k * D + j];
  }
  out[(D + WEIGHT) * stride + run] = weight;
  out[(D + VARIANCE) * stride + run] = variance;
  out[(D + SQUARED_RADIUS) * stride + run] = farthest;
  out[(D + SQUARED_COVARIANCES) * stride + run] = squares;
}

// A thread for each target, in float64. Targets come in spatial order, so the threads of a warp
// take nearly the same walk. The table has n columns, and the targets have `stride`.
template <int D, int POWER, bool CELLS>
__global__ void depth_sums(const double* table, Index n, const double* boxes, Index leaves,
                           const double* targets, Index stride, Index first, Index last,
                           double tolerance, double* out) {
  const Index target = first + thread_index();
  if (target >= last) return;
  double x[D], sum = 0, doubts = 0, mass = 0;
  FOR_AXES(k, D) x[k] = targets[k * stride + target];
  // The next node to try, which is 0 at the end, and how many leaves it holds.
  for (Index node = 1, level = leaves; node;) {
    const Index begin = (node * level - leaves) * DEPTH_LEAF;
    if (begin >= n) break;
    double nearest = 0;  // the squared distance to the node's box
    FOR_AXES(k, D) {
      const double* middle = boxes + k * 2 * leaves + node;
      const double gap = larger(fabs(x[k] - *middle) - middle[D * 2 * leaves], 0.0);
      nearest += gap * gap;
    }
    if (nearest <= 1 + DEPTH_ERROR) {
      if (level > 1) {
        node *= 2;
        level /= 2;
        continue;
      }
      for (const double* at = table + begin; at < table + begin + DEPTH_LEAF; ++at) {
        double depth = CELLS ? 1 - at[(D + VARIANCE) * n] : 1;
        FOR_AXES(k, D) depth -= (x[k] - at[k * n]) * (x[k] - at[k * n]);
        const double range = CELLS ? at[(D + RANGE) * n] : 0;
        if (depth + range < -DEPTH_ERROR) continue;
        double term = at[(D + WEIGHT) * n];
        mass += term;
        for (int i = 0; i < POWER; ++i) term *= larger(depth, 0.0);
        sum += term;
        if (!CELLS) continue;
        double doubt = POWER == 1 ? larger(range - fabs(depth), 0.0) : depth + range >= 0;
        for (int i = 2; i < POWER; ++i) doubt *= depth + range;
        doubts += doubt * at[(D + DOUBT) * n];
      }
    }
    // Up past every right child, and past the root to 0.
    for (; node % 2; node /= 2) level *= 2;
    node += node > 0;
  }
  sum += doubts;
  const bool is_sure = doubts + POWER * DEPTH_ERROR * mass <= tolerance * sum;
  out[target] = is_sure ? sum : __hiloint2double(0x7ff80000, 0);
}
