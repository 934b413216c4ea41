// Point sums and pair sums. gpukde/backends/base.py defines what they compute, and totals.cuh adds
// up their terms. A box is its middle, then its half-widths: 2 D numbers.

// A lower-triangular matrix, which is 0 more than `band` places below its diagonal.
template <int D> struct Whitener {
  const double* matrix;
  Index band;

  // Coordinate k of matrix (row - origin). One at a time, they need no registers for the row.
  INLINE double coordinate(int k, const double* row, const double* origin) const {
    double y = 0;
#pragma unroll (D <= 3 ? D : 1)
    for (int j = D <= 3 ? 0 : larger(k - (int)band, 0); j <= k; ++j)
      y += matrix[k * D + j] * (row[j] - origin[j]);
    return y;
  }
};

// The squared distance from a box to another, whose middle and half-widths are functions of k.
template <int D, class Middle, class Half>
INLINE double gap(const double* box, Middle middle, Half half) {
  double squared = 0;
  FOR_AXES(k, D) {
    const double along = fabs(box[k] - middle(k)) - box[D + k] - half(k);
    if (along > 0) squared += along * along;
  }
  return squared;
}

template <int D, class Point> INLINE double gap(const double* box, Point point) {
  return gap<D>(box, point, [](int) { return 0.0; });
}

// Visits, in order, the leaves within the cut of a box.
template <int D> struct Walk {
  const double *boxes, *box;
  Index leaves, leaf;
  Index low, high;  // Only the sources from low up to high count.
  double cut;
  Index node, level;  // The next node to try, and how many leaves it holds.

  // The sources of a node that holds so many leaves.
  INLINE Index begin(Index of, Index count = 1) {
    return larger((of * count - leaves) * leaf, low);
  }
  INLINE Index end(Index of, Index count = 1) {
    return smaller(((of + 1) * count - leaves) * leaf, high);
  }

  // The next leaf, or 0 if there is none.
  INLINE Index next() {
    const auto middle = [&](int k) { return box[k]; };
    const auto half = [&](int k) { return box[D + k]; };
    while (node) {
      const Index tried = node;
      const bool near = begin(node, level) < end(node, level) &&
                        !(gap<D>(boxes + 2 * D * node, middle, half) > cut);
      if (near && level > 1) {
        node *= 2, level /= 2;
        continue;
      }
      while (node % 2) node /= 2, level *= 2;  // Up past every right child, and the root.
      if (node) ++node;
      if (near) return tried;
    }
    return 0;
  }

  // The same for a whole block. One thread walks, as float64 is slow on most cards.
  INLINE Index next_for_block() {
    __shared__ Index found;
    __syncthreads();
    if (threadIdx.x == 0) found = next();
    __syncthreads();
    return found;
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

// A line each for the sources, the targets, the work to do, the terms, the layout of the columns
// and the results. TileJob in backends/base.py explains them. Every piece adds to the same sums.
#define SUM_PARAMETERS                                                                             \
  const double *rows, const double *weights, Index weight_step,                                    \
      const double *boxes, Index leaves, Index leaf, const double *matrix, Index band,             \
  const double *targets, Index m,                                                                  \
      const double *centres, const double *tile_boxes, const double *cuts,                         \
  const double *shifts, const Index *positions, const Index *skips,                                \
      const Index *chosen, const Index *edges,                                                     \
  const double *table, const double *rates,                                                        \
  Index first_column, Index stride, Index offset, Index columns,                                   \
  double *sums, double *radii, double *square_sums

// Left to itself, the compiler spills registers to fit more blocks on a multiprocessor. Two blocks
// leave each thread 128, which is enough if its points and totals take about half.
#define SUM_BOUNDS(targets)                                                                        \
  __launch_bounds__(THREADS, (targets + 1) * S::DIMENSIONS * sizeof(typename S::Real) / 4 +        \
                                 4 * targets * S::SUMS <= 60 ? 2 : 1)

#define FOR_TARGETS(t) _Pragma("unroll") for (int t = 0; t < TARGETS; ++t)

template <class S> struct alignas(16) Source { typename S::Real y[S::DIMENSIONS], weight; };

// Adds a run of sources to the totals of a thread's targets, which are at x.
template <int LENGTH, int TARGETS, class S, class T, int D>
INLINE void add_run(S (&totals)[TARGETS], const T (&x)[TARGETS][D], const Source<S>* sources) {
#pragma unroll (TARGETS * S::SUMS * D <= 24 ? 8 : S::SUMS * D <= 32 ? 2 : 1)
  for (int j = 0; j < LENGTH; ++j)
    FOR_TARGETS(t) {
      T difference[D];
      FOR_AXES(k, D) difference[k] = x[t][k] - sources[j].y[k];
      totals[t].add(difference, sources[j].weight);
    }
  FOR_TARGETS(t) totals[t].end_run();
}

// The same for a plain float32 point sum. It takes two instructions fewer for each pair, as it
// bounds the sum of value times q and does not measure it.
template <int TARGETS, class S, int D>
INLINE void add_run_quickly(S (&totals)[TARGETS], const float (&x)[TARGETS][D],
                            const Source<S>* sources) {
  float sums[TARGETS];
#pragma unroll
  for (int j = 0; j < RUN; ++j)
    FOR_TARGETS(t) {
      float exponent = sources[j].weight;
      FOR_AXES(k, D) exponent -= (x[t][k] - sources[j].y[k]) * (x[t][k] - sources[j].y[k]);
      sums[t] = j ? sums[t] + power_of_two(exponent) : power_of_two(exponent);
    }
  FOR_TARGETS(t) totals[t].add_run(sums[t]);
}

// The part of a block's 48 KiB of static shared memory that holds sources.
const int STAGED_BYTES = 40000;
// With more axes, hardly a source of a near leaf is beyond the cut, so none is tested.
const int MOST_TESTED_AXES = 16;
// The quick bound is loose, but a tile within this squared radius rounds little enough to bear it.
const double NARROW_TILE = 50;

// A block for each tile and piece. Sources are centred on the tile in float64, rounded, and staged
// in shared memory. With a position of 0 or more, the targets are sources too, and each takes only
// the sources after itself.
//
// A thread sums for its own target. In a float32 point sum with one column and no positions it may
// have several TARGETS, which share its loads. So many groups of threads then share out the runs.
template <class S, int TARGETS, bool PRUNE>
__global__ void SUM_BOUNDS(TARGETS) tile_sums(SUM_PARAMETERS) {
  typedef typename S::Real T;
  const int D = S::DIMENSIONS, GROUP = THREADS / TARGETS;
  const int ROOM = STAGED_BYTES / sizeof(Source<S>);
  const int LENGTH = ROOM >= 4 * RUN ? RUN : 1, PADDING = LENGTH - 1;  // of a run
  const int STAGE = ROOM - PADDING < THREADS ? (ROOM - PADDING) / LENGTH * LENGTH : THREADS;
  __shared__ Source<S> staged[STAGE + PADDING];
  __shared__ int counts[2 * THREADS + 1];

  const Whitener<D> whiten = {matrix, band};
  const Index tile = chosen[blockIdx.x], position = positions[tile];
  const double* centre = centres + tile * D;
  const double* box = tile_boxes + tile * 2 * D;
  const double cut = cuts[tile];
  const auto target = [&](int t) { return tile * THREADS + (threadIdx.x + t * GROUP) % THREADS; };
  const bool active = target(0) < m;

  T x[TARGETS][D];
  S totals[TARGETS];
  double radius = 0;
  FOR_TARGETS(t) {
    totals[t].start(table, rates, shifts[tile]);
    FOR_AXES(k, D) {
      const double y = whiten.coordinate(k, targets + smaller(target(t), m - 1) * D, centre);
      x[t][k] = y;
      if (t == 0) radius += y * y;
    }
  }
  if (active && blockIdx.y == 0) radii[target(0)] = radius;
  const bool is_quick = TARGETS > 1 && !weight_step && !__syncthreads_or(!(radius < NARROW_TILE));

  Walk<D> walk = {boxes, box, leaves, leaf, larger(edges[blockIdx.y], position),
                  edges[blockIdx.y + 1], cut, 1, leaves};
  unsigned runs = 0;
  while (const Index node = walk.next_for_block()) {
    bool near = active;
    if (PRUNE) {  // Sparse targets fill little of their box, so each tests the leaf itself.
      near = active && gap<D>(boxes + 2 * D * node, [&](int k) { return box[k] + x[0][k]; }) <= cut;
      if (!__syncthreads_or(near)) continue;
    }
    for (Index start = walk.begin(node); start < walk.end(node); start += STAGE) {
      int kept = smaller(walk.end(node) - start, (Index)STAGE);
      int slot = threadIdx.x;
      bool keep = slot < kept;
      const Index row = start + threadIdx.x;
      __syncthreads();  // Everyone has finished with the sources staged before.
      if (PRUNE && D <= MOST_TESTED_AXES) {
        Source<S> source;
        double squared = 0;
        if (keep) FOR_AXES(k, D) {
          const double y = whiten.coordinate(k, rows + row * D, centre);
          const double along = larger(fabs(y) - box[D + k], 0.0);
          source.y[k] = y;
          squared += along * along;
        }
        keep = keep && squared <= cut;
        slot = rank_among_kept(keep, counts, kept);
        if (keep) FOR_AXES(k, D) staged[slot].y[k] = source.y[k];
      } else if (keep) {
#pragma unroll (D <= 3 ? D : 1)
        for (int k = 0; k < D; ++k)
          staged[slot].y[k] = whiten.coordinate(k, rows + row * D, centre);
      }
      if (keep) staged[slot].weight = S::weigh(weight_of(weights, weight_step, row), shifts[tile]);
      if ((int)threadIdx.x < PADDING) {  // Sources of no weight fill up the last run.
        FOR_AXES(k, D) staged[kept + threadIdx.x].y[k] = 0;
        staged[kept + threadIdx.x].weight = S::no_weight();
      }
      __syncthreads();
      if (TARGETS == 1 && !near) continue;

      // The tile's own rows lie in its box, so they are all kept, and staged first.
      const Index after = position < 0 ? 0 : larger(position + threadIdx.x + 1 - start, 0LL);
      const int group = threadIdx.x / GROUP;
      for (int first = after + group * LENGTH; first < kept; first += TARGETS * LENGTH) {
        if (!is_quick) add_run<LENGTH>(totals, x, staged + first);
        else if constexpr (TARGETS > 1) add_run_quickly(totals, x, staged + first);
        if (++runs % RUNS == 0) FOR_TARGETS(t) totals[t].end_stage();
      }
    }
  }
  FOR_TARGETS(t) {
    if (target(t) >= m) continue;
    totals[t].end_stage();
    totals[t].for_totals(stride, offset, [&](Index column, double total) {
      if (total != 0) atomicAdd(sums + target(t) * columns + first_column + column, total);
    });
    if constexpr (S::SUMS_SQUARES)
      if (offset == 0) atomicAdd(square_sums + target(t), (double)totals[t].square_sum);
  }
}

// For tiles of one target, which is their centre. The block's threads share out the sources.
template <class S> __global__ void SUM_BOUNDS(1) lone_sums(SUM_PARAMETERS) {
  const int D = S::DIMENSIONS;
  const Whitener<D> whiten = {matrix, band};
  const Index target = chosen[blockIdx.x];
  if (threadIdx.x == 0 && blockIdx.y == 0) radii[target] = 0;
  S totals;
  totals.start(table, rates, shifts[target]);
  Walk<D> walk = {boxes, tile_boxes + target * 2 * D, leaves, leaf,
                  larger(edges[blockIdx.y], positions[target] + 1), edges[blockIdx.y + 1],
                  cuts[target], 1, leaves};
  while (const Index node = walk.next_for_block())
    for (Index row = walk.begin(node) + threadIdx.x; row < walk.end(node); row += THREADS) {
      if (row == skips[target]) continue;
      double y[D];
      FOR_AXES(k, D) y[k] = whiten.coordinate(k, targets + target * D, rows + row * D);
      totals.add(y, S::weigh(weight_of(weights, weight_step, row), shifts[target]));
    }
  totals.end_stage();
  totals.for_totals(stride, offset, [&](Index column, double own) {
    const double total = joined_in_block(own, [](double a, double b) { return a + b; });
    if (threadIdx.x == 0) atomicAdd(sums + target * columns + first_column + column, total);
  });
}

// Visits the rows of each leaf that `may_win`, given its squared distance from the point x. The
// nearer child goes first.
template <int D, class MayWin, class Visit>
INLINE void branch_and_bound(const double* boxes, Index leaves, Index leaf, Index n,
                             const double* x, MayWin may_win, Visit visit) {
  const auto gap_to = [&](Index node) {
    return gap<D>(boxes + 2 * D * node, [&](int k) { return x[k]; });
  };
  // A bit for each level down to the node, set while the sibling there is still to be tried.
  Index untried = 0;
  for (Index node = 1;;) {
    const bool is_open = may_win(gap_to(node));
    if (is_open && node < leaves) {
      node = 2 * node + (gap_to(2 * node + 1) < gap_to(2 * node));
      untried = 2 * untried + 1;
      continue;
    }
    const Index first = (node - leaves) * leaf;
    for (Index row = first; is_open && row < smaller(first + leaf, n); ++row) visit(row);
    if (!untried) break;
    for (; untried % 2 == 0; untried /= 2) node /= 2;
    node ^= 1;
    untried ^= 1;
  }
}

// A thread for each target.
template <int D>
__global__ void largest_terms(const double* rows, Index n, const double* weights,
                              Index weight_step, const double* boxes, Index leaves, Index leaf,
                              const double* origin, const double* matrix, Index band,
                              const double* targets, const Index* skips, Index m, double* out) {
  const Index target = thread_index();
  if (target >= m) return;
  const Whitener<D> whiten = {matrix, band};
  double x[D], best = minus_infinity();
  FOR_AXES(k, D) x[k] = whiten.coordinate(k, targets + target * D, origin);
  const auto may_win = [&](double squared_gap) { return !(-squared_gap < best); };
  branch_and_bound<D>(boxes, leaves, leaf, n, x, may_win, [&](Index row) {
    double exponent = weight_of(weights, weight_step, row);
    for (int k = 0; k < D; ++k) {
      const double y = whiten.coordinate(k, targets + target * D, rows + row * D);
      exponent -= y * y;
    }
    if (row != skips[target]) best = larger(exponent, best);
  });
  out[target] = best;
}

// A thread for each target, whose column of `out` holds its best keys so far, in order.
template <int D>
__global__ void nearest(const double* rows, Index n, const double* boxes, Index leaves, Index leaf,
                        const double* targets, Index m, Index mask, Index count, double* out) {
  const Index target = thread_index();
  if (target >= m) return;
  double x[D], worst = -minus_infinity();
  FOR_AXES(k, D) x[k] = targets[target * D + k];
  double* best = out + target;
  for (Index rank = 0; rank < count; ++rank) best[rank * m] = worst;
  const auto may_win = [&](double squared_gap) { return squared_gap < worst; };
  branch_and_bound<D>(boxes, leaves, leaf, n, x, may_win, [&](Index row) {
    double squared = 0;
    FOR_AXES(k, D) squared += (x[k] - rows[row * D + k]) * (x[k] - rows[row * D + k]);
    const double key = __longlong_as_double((__double_as_longlong(squared) & ~mask) | row);
    if (!(key < worst)) return;
    Index rank = count - 1;
    for (; rank > 0 && key < best[(rank - 1) * m]; --rank) best[rank * m] = best[(rank - 1) * m];
    best[rank * m] = key;
    worst = best[(count - 1) * m];
  });
}
