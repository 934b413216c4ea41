// Rows to a lattice and back, a thread for each row. gpukde/backends/base.py defines what
// they compute. `lattice` holds the origin (D), the matrix (D D) and the offset (D).

template <int D> INLINE void locate(const double* row, const double* lattice, double* y) {
  transform<D, false>(row, lattice, lattice + D, y);
  FOR_AXES(k, D) y[k] += lattice[D + D * D + k];
}

// Calls visit(node, weight) for each node of a row's B-spline. Returns the first node, or -1
// if the stencil leaves the lattice.
template <int D, int ORDER, class Visit>
INLINE Index for_stencil(const double* row, const double* lattice, const Index* shape,
                         const double* table, Visit visit) {
  double y[D];
  locate<D>(row, lattice, y);
  Index corner = 0;
  FOR_AXES(k, D) {
    if (!(y[k] >= 0 && y[k] < shape[k] - ORDER + 1)) return -1;
    corner = corner * shape[k] + (Index)floor(y[k]);
  }
  const auto window = [&](int k, int j) {
    double value = 0;
#pragma unroll
    for (int power = ORDER - 1; power >= 0; --power)
      value = value * (y[k] - floor(y[k])) + table[power * ORDER + j];
    return value;
  };
  // Three loops serve every D: with fewer axes, the outer ones run once. Only the inner two are
  // unrolled, so only their windows can be kept in registers.
  const int OUTER = D > 1 ? ORDER : 1, MIDDLE = D > 2 ? ORDER : 1;
  double middle[MIDDLE], inner[ORDER];
#pragma unroll
  for (int j = 0; j < ORDER; ++j) {
    inner[j] = window(D - 1, j);
    if (j < MIDDLE) middle[j] = D > 2 ? window(D / 2, j) : 1.0;
  }
  const Index line = shape[D - 1], plane = D > 2 ? line * shape[D / 2] : line;
#pragma unroll 1
  for (int a = 0; a < OUTER; ++a) {
    const double outer = D > 1 ? window(0, a) : 1.0;
#pragma unroll
    for (int b = 0; b < MIDDLE; ++b)
#pragma unroll
      for (int c = 0; c < ORDER; ++c)
        visit(corner + a * plane + b * line + c, outer * middle[b] * inner[c]);
  }
  return corner;
}

template <int D, int ORDER>
__global__ void spread(const double* rows, Index n, const double* weights, Index weight_step,
                       const double* lattice, const Index* shape, const double* table,
                       double* out) {
  const Index row = thread_index();
  if (row >= n) return;
  const double weight = weight_of(weights, weight_step, row);
  for_stencil<D, ORDER>(rows + row * D, lattice, shape, table,
                        [&](Index node, double share) { atomicAdd(out + node, weight * share); });
}

template <int D, int ORDER>
__global__ void gather(const double* rows, Index n, const double* values, const double* guard,
                       Index guard_step, const double* lattice, const Index* shape,
                       const double* table, double* out) {
  const Index row = thread_index();
  if (row >= n) return;
  const double not_a_number = __hiloint2double(0x7ff80000, 0);
  double sum = 0;
  const Index corner = for_stencil<D, ORDER>(
      rows + row * D, lattice, shape, table,
      [&](Index node, double share) { sum += share * values[node]; });
  out[row] = corner < 0 ? not_a_number : sum + guard[corner * guard_step];
}

// As `whiten` is triangular, fixing the axes before K leaves an interval of nodes on axis K.
// u holds the node minus the row on those axes, and q their part of the squared distance.
template <class T, int D, int K>
INLINE void scatter_axis(const double* y, double* u, double q, Index node, double weight,
                         const Index* shape, const double* whiten, double cut,
                         const double* factors, double* out) {
  if constexpr (K == D) {
    const double* at = factors + 1;  // The table holds one factor with no axes, or none.
    const double value =
        factors[0] ? piecewise(at + factor::AXES, at[factor::PIECES], at[factor::TERMS],
                               at[factor::ARGUMENT] == LENGTH ? sqrt(q) : q)
                   : power_of_two(T(-q));
    atomicAdd(out + node, weight * value);
  } else {
    double shear = 0;
    FOR_AXES(j, K) shear += whiten[K * D + j] * u[j];
    const double scale = whiten[K * D + K], centre = y[K] - shear / scale;
    const double half = sqrt(larger(cut - q, 0.0)) / scale;
    const double last = smaller(floor(centre + half), shape[K] - 1.0);
    for (double i = larger(ceil(centre - half), 0.0); i <= last; ++i) {
      u[K] = i - y[K];
      const double z = shear + scale * u[K];
      scatter_axis<T, D, K + 1>(y, u, q + z * z, node * shape[K] + (Index)i, weight, shape,
                                whiten, cut, factors, out);
    }
  }
}

template <class T, int D>
__global__ void scatter(const double* rows, Index n, const double* weights, Index weight_step,
                        const double* lattice, const Index* shape, const double* whiten,
                        double cut, const double* factors, double* out) {
  const Index row = thread_index();
  if (row >= n) return;
  double y[D], u[D];
  locate<D>(rows + row * D, lattice, y);
  FOR_AXES(k, D) if (!(fabs(y[k]) < 1e300)) return;  // The position overflowed.
  scatter_axis<T, D, 0>(y, u, 0.0, 0, weight_of(weights, weight_step, row), shape, whiten, cut,
                        factors, out);
}

template <int POWERS>
__global__ void moments(const double* rows, Index n, const double* weights, Index weight_step,
                        double origin, double scale, const double* splits, Index parts,
                        Index cells, double* out) {
  const Index row = thread_index();
  if (row >= n) return;
  const double y = (rows[row] - origin) * scale;
  if (!(y >= 0 && y < cells)) return;
  const double t = y - floor(y);
  Index at = (Index)y * parts;
  for (Index i = 0; i + 1 < parts; ++i) at += t > splits[i];
  double term = weight_of(weights, weight_step, row);
  for (int power = 0; power < POWERS; ++power, term *= t) atomicAdd(out + at * POWERS + power, term);
}
