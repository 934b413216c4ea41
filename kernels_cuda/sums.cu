// Point sums and pair sums. gpukde/backends/base.py defines what they compute.
// A box is its middle, then its half-widths: 2 D numbers.

// A product of the coordinates of y on these axes.
template <int... AXES> struct Monomial {
  template <class T> static INLINE T times(T factor, const T* y) { return (factor * ... * y[AXES]); }
};

// The running totals of one target. TERMS is the width of the radial table: 0 for point sums.
template <class T, int D, int TERMS, int RATES, class... MONOMIALS> struct Totals {
  typedef T Real;
  static const int DIMENSIONS = D, COLUMNS = 1 + sizeof...(MONOMIALS);

  T radial[2][TERMS + 1], rates[RATES];
  // Terms are added up in runs, the runs in stages, and the stages in float64.
  T run[RATES][COLUMNS], stage[RATES][COLUMNS];
  double total[RATES][COLUMNS];
  // The sum of value times q, which only float32 point sums need.
  static const bool SUMS_SQUARES = TERMS == 0 && sizeof(T) == sizeof(float);
  T stage_squares = 0;
  double square_sum = 0;

  // A point sum's weight is a logarithm, and a pair sum's shift is 0.
  static INLINE double weigh(double weight, double shift) { return weight + shift; }

  INLINE Totals(const double* table, const double* given_rates, double) {
#pragma unroll
    for (int i = 0; i < TERMS; ++i) radial[0][i] = table[i], radial[1][i] = table[TERMS + i];
#pragma unroll
    for (int r = 0; r < RATES; ++r) {
      rates[r] = given_rates[r];
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) run[r][c] = stage[r][c] = total[r][c] = 0;
    }
  }

  INLINE T polynomial(int row, T t, T e) const {
    T sum = radial[row][TERMS > 0 ? TERMS - 1 : 0];
#pragma unroll
    for (int i = TERMS - 2; i >= 1; --i) sum = sum * t + radial[row][i];
    return sum + radial[row][0] * e;
  }

  // y is the target minus the source.
  INLINE void add(const T* y, T weight) {
    T q = 0;
    FOR_AXES(k, D) q += y[k] * y[k];
#pragma unroll
    for (int r = 0; r < RATES; ++r) {
      T value, factor;
      if (TERMS) {
        const T scaled = q * rates[r], e = power_of_two(-scaled);
        const T t = smaller(scaled, T(UNDERFLOWS));
        value = weight * e * polynomial(0, t, e);
        factor = weight * e * polynomial(1, t, e);
      } else {
        // The weight comes last, so that it is rounded once and not for every axis.
        value = factor = power_of_two(weight - q);
        // NaN if q overflows, which sends the target to float64.
        if (SUMS_SQUARES) stage_squares += value * q;
      }
      int c = 0;
      run[r][c] += value;
      ((run[r][++c] += MONOMIALS::times(factor, y)), ...);
    }
  }

  INLINE void end_run() {
#pragma unroll
    for (int r = 0; r < RATES; ++r)
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) stage[r][c] += run[r][c], run[r][c] = 0;
  }

  INLINE void end_stage() {
#pragma unroll
    for (int r = 0; r < RATES; ++r)
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) total[r][c] += stage[r][c], stage[r][c] = 0;
    if (SUMS_SQUARES) square_sum += stage_squares, stage_squares = 0;
  }

  // Each rate has `stride` columns. Monomials come in batches, and this one begins at `offset`.
  INLINE void write(double* out, Index stride, Index offset) const {
#pragma unroll
    for (int r = 0; r < RATES; ++r)
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c)
        if (total[r][c] != 0 && (c || !offset))
          atomicAdd(out + r * stride + (c ? offset + c : 0), total[r][c]);
  }
};

// The same for a product of factors, from the table that kernels/factors.py describes.
template <int D> struct FactorTotals {
  typedef double Real;
  static const int DIMENSIONS = D, COLUMNS = 1;

  const double* table;
  double shift, total, square_sum = 0;

  static INLINE double weigh(double weight, double) { return weight; }

  INLINE FactorTotals(const double* table, const double*, double shift)
      : table(table), shift(shift), total(0) {}

  INLINE void add(const double* y, double term) {
    double exponent = shift;
    const double* at = table + 1;
    for (int j = 0; j < (int)table[0]; ++j) {
      const int kind = at[factor::ARGUMENT], pieces = at[factor::PIECES], terms = at[factor::TERMS];
      double a = 0;
      FOR_AXES(k, D) if (at[factor::AXES + k] != 0) a += kind == COORDINATE ? y[k] : y[k] * y[k];
      if (kind == SCALED) a *= fabs(y[D - 1]) * (1 / PASSENGER);
      if (kind == LENGTH) a = sqrt(a);
      if (at[factor::DECAY] != 0 || at[factor::GAUSS] != 0)
        exponent -= at[factor::DECAY] * fabs(a - at[factor::ANCHOR]) + at[factor::GAUSS] * a * a;
      term *= piecewise(at + factor::AXES + D, pieces, terms, a);
      if (term == 0) return;
      at += factor::AXES + D + pieces * (piece::COEFFICIENTS + terms);
    }
    total += exponent == 0 ? term : term * power_of_two(smaller(exponent, LARGEST_EXPONENT));
  }

  INLINE void end_run() {}
  INLINE void end_stage() {}

  INLINE void write(double* out, Index, Index) const {
    if (total != 0) atomicAdd(out, total);
  }
};

// The squared distance from a box to another that has this middle and, unless null, this size.
template <int D> INLINE double gap(const double* box, const double* middle, const double* half) {
  double squared = 0;
  FOR_AXES(k, D) {
    const double along = fabs(box[k] - middle[k]) - box[D + k] - (half ? half[k] : 0.0);
    if (along > 0) squared += along * along;
  }
  return squared;
}

// Visits, in order, the leaves within the cut of a box. All threads of a block walk in step.
template <int D> struct Walk {
  const double *boxes, *box;
  Index leaves, leaf;
  Index low, high;  // Only the sources from low up to high count.
  double cut;
  Index node, level;  // The next node to try, and how many leaves it holds.
  Index found, begin, end;  // The leaf that `next` found, and its sources.

  INLINE bool next() {
    while (node) {
      const Index first = (node * level - leaves) * leaf;
      found = node;
      begin = larger(first, low);
      end = smaller(first + level * leaf, high);
      const bool near = begin < end && !(gap<D>(boxes + 2 * D * node, box, box + D) > cut);
      if (near && level > 1) {
        node *= 2, level /= 2;
        continue;
      }
      while (node % 2) node /= 2, level *= 2;  // Up past every right child, and the root.
      if (node) ++node;
      if (near) return true;
    }
    return false;
  }
};

// How many threads before this one keep their source; `kept` receives the block's total.
// It is a prefix sum, whose steps write to the two halves of `counts` in turn.
INLINE int rank_among_kept(bool keep, int* counts, int& kept) {
  int sum = keep;
  for (int step = 1, side = 0; step < THREADS; step *= 2, side ^= 1) {
    counts[side * THREADS + threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= step) sum += counts[side * THREADS + threadIdx.x - step];
  }
  if (threadIdx.x == THREADS - 1) counts[2 * THREADS] = sum;
  __syncthreads();
  kept = counts[2 * THREADS];
  return sum - keep;
}

// The terms in a run and the runs in a stage. Their sum is MOST_ADDITIONS in backends/base.py.
const int RUN = 16, RUNS = 8;

// A line each for the sources, the targets, the work to do, the terms, the layout of the columns
// and the results. TileJob in backends/base.py explains them.
#define SUM_PARAMETERS                                                                             \
  const double *rows, const double *weights, Index weight_step,                                    \
      const double *boxes, Index leaves, Index leaf, const double *matrix,                         \
  const double *targets, Index m,                                                                  \
      const double *centres, const double *tile_boxes, const double *cuts,                         \
  const double *shifts, const Index *positions, const Index *skips,                                \
      const Index *chosen, const Index *edges,                                                     \
  const double *table, const double *rates,                                                        \
  Index stride, Index offset, Index columns,                                                       \
  double *sums, double *radii, double *square_sums

// The part of a block's 48 KiB of static shared memory that holds sources.
const int STAGED_BYTES = 40000;
// Searching a tree keeps one node for each level, and no tree has this many levels.
const int MOST_LEVELS = 48;

// A block for each tile and piece, and a thread for each target. Sources are centred on the
// tile in float64, rounded, and staged in shared memory. With a position of 0 or more,
// the targets are sources too, and each takes only the sources after itself.
template <class S, bool PRUNE> __global__ void __launch_bounds__(THREADS) tile_sums(SUM_PARAMETERS) {
  typedef typename S::Real T;
  const int D = S::DIMENSIONS;
  struct alignas(16) Source { T y[D], weight; };
  const int ROOM = STAGED_BYTES / sizeof(Source);
  const int STAGE = ROOM < THREADS ? ROOM : THREADS;
  __shared__ Source staged[STAGE];
  __shared__ int counts[2 * THREADS + 1];

  const Index tile = chosen[blockIdx.x], target = tile * THREADS + threadIdx.x;
  const Index position = positions[tile];
  const double* centre = centres + tile * D;
  const double* box = tile_boxes + tile * 2 * D;
  const double cut = cuts[tile];
  const bool active = target < m;
  double y[D], radius = 0;
  T x[D];
  transform<D, true>(targets + smaller(target, m - 1) * D, centre, matrix, y);
  FOR_AXES(k, D) x[k] = y[k], radius += y[k] * y[k];
  if (active && blockIdx.y == 0) radii[target] = radius;

  S totals(table, rates, shifts[tile]);
  Walk<D> walk = {boxes, box, leaves, leaf, larger(edges[blockIdx.y], position),
                  edges[blockIdx.y + 1], cut, 1, leaves};
  while (walk.next()) {
    bool near = active;
    if (PRUNE) {  // Sparse targets fill little of their box, so each tests the leaf itself.
      FOR_AXES(k, D) y[k] = box[k] + x[k];
      near = active && gap<D>(boxes + 2 * D * walk.found, y, nullptr) <= cut;
      if (!__syncthreads_or(near)) continue;
    }
    for (Index start = walk.begin; start < walk.end; start += STAGE) {
      int kept = smaller(walk.end - start, (Index)STAGE);
      int slot = threadIdx.x;
      bool keep = slot < kept;
      if (keep) transform<D, true>(rows + (start + slot) * D, centre, matrix, y);
      __syncthreads();  // Everyone has finished with the sources staged before.
      if (PRUNE) {
        double squared = 0;
        if (keep) FOR_AXES(k, D) {
          const double along = larger(fabs(y[k]) - box[D + k], 0.0);
          squared += along * along;
        }
        keep = keep && squared <= cut;
        slot = rank_among_kept(keep, counts, kept);
      }
      if (keep) {
        FOR_AXES(k, D) staged[slot].y[k] = y[k];
        staged[slot].weight =
            S::weigh(weight_of(weights, weight_step, start + threadIdx.x), shifts[tile]);
      }
      __syncthreads();

      // The tile's own rows lie in its box, so they are all kept, and staged first.
      const Index after = position < 0 ? 0 : position + threadIdx.x + 1 - start;
      for (int first = larger(after, 0LL); near && first < kept; first += RUN * RUNS) {
        const int last = smaller(first + RUN * RUNS, kept);
        for (int from = first; from < last; from += RUN) {
          const int to = smaller(from + RUN, last);
#pragma unroll (S::COLUMNS * D <= 8 ? 8 : 2)
          for (int j = from; j < to; ++j) {
            const Source source = staged[j];
            T difference[D];
            FOR_AXES(k, D) difference[k] = x[k] - source.y[k];
            totals.add(difference, source.weight);
          }
          totals.end_run();
        }
        totals.end_stage();
      }
    }
  }
  if (!active) return;
  totals.write(sums + (blockIdx.y * m + target) * columns, stride, offset);
  if (offset == 0) square_sums[blockIdx.y * m + target] += totals.square_sum;
}

// For tiles of one target, which is their centre. The block's threads share out the sources.
template <class S> __global__ void __launch_bounds__(THREADS) lone_sums(SUM_PARAMETERS) {
  const int D = S::DIMENSIONS;
  const Index target = chosen[blockIdx.x];
  if (threadIdx.x == 0 && blockIdx.y == 0) radii[target] = 0;
  S totals(table, rates, shifts[target]);
  Walk<D> walk = {boxes, tile_boxes + target * 2 * D, leaves, leaf,
                  larger(edges[blockIdx.y], positions[target] + 1), edges[blockIdx.y + 1],
                  cuts[target], 1, leaves};
  while (walk.next())
    for (Index row = walk.begin + threadIdx.x; row < walk.end; row += THREADS) {
      if (row == skips[target]) continue;
      double y[D];
      transform<D, true>(targets + target * D, rows + row * D, matrix, y);
      totals.add(y, S::weigh(weight_of(weights, weight_step, row), shifts[target]));
    }
  totals.end_run();
  totals.end_stage();
  totals.write(sums + (blockIdx.y * m + target) * columns, stride, offset);
}

// A thread for each target: branch and bound, nearer child first.
template <int D>
__global__ void largest_terms(const double* rows, Index n, const double* weights,
                              Index weight_step, const double* boxes, Index leaves, Index leaf,
                              const double* origin, const double* matrix, const double* targets,
                              const Index* skips, Index m, double* out) {
  const Index target = thread_index();
  if (target >= m) return;
  double x[D], y[D], best = __hiloint2double(0xfff00000, 0);  // minus infinity
  transform<D, true>(targets + target * D, origin, matrix, x);
  Index stack[MOST_LEVELS] = {1};
  for (int depth = 1; depth;) {
    const Index node = stack[--depth];
    if (-gap<D>(boxes + 2 * D * node, x, nullptr) < best) continue;
    if (node < leaves) {
      const double* left = boxes + 4 * D * node;
      const Index nearer = 2 * node + (gap<D>(left + 2 * D, x, nullptr) < gap<D>(left, x, nullptr));
      stack[depth++] = nearer ^ 1;
      stack[depth++] = nearer;
      continue;
    }
    const Index first = (node - leaves) * leaf;
    for (Index row = first; row < smaller(first + leaf, n); ++row) {
      transform<D, true>(targets + target * D, rows + row * D, matrix, y);
      double exponent = weight_of(weights, weight_step, row);
      FOR_AXES(k, D) exponent -= y[k] * y[k];
      if (row != skips[target]) best = larger(exponent, best);
    }
  }
  out[target] = best;
}
