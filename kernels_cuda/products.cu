// Gaussian sums from a block of inner products, which cuBLAS has made. `ProductRows` in
// gpukde/backends/product_rows.py explains the notes. A thread takes one target and one piece of
// the sources, and `add_pieces` then joins the pieces.

enum { HALF_SQUARE, WEIGHT, SKIP, TOP, SUM };

// sum 2^top, where top is the largest exponent so far.
struct ScaledSum {
  double top, sum;

  INLINE void add(double exponent, double count) {
    if (exponent > top) {
      sum = sum * power_of_two(top - exponent) + count;
      top = exponent;
    } else {
      sum += count * power_of_two(exponent - top);
    }
  }
};

// The targets are the m rows of x from `first_target` on, and the sources the n rows of s from
// `first_source` on. The product of the block's target i and source j is the T at
// i target_step + j source_step. With float it only screens the pair. A thread that finds more
// than `most_alone` pairs to redo adds to `crowded` instead, which asks for float64 products.
template <class T>
__global__ void __launch_bounds__(THREADS) product_terms(
    const double* products, Index target_step, Index source_step,
    const double* x, const double* x_notes, Index x_count, Index first_target, Index m,
    const double* s, const double* s_notes, Index s_count, Index first_source, Index n,
    Index columns, Index piece, double cut, double slack, Index most_alone,
    double* pieces, double* crowded) {
  const Index i = thread_index();
  if (i >= m) return;
  const bool screens = sizeof(T) == sizeof(float);
  const T* own_products = (const T*)products + i * target_step;
  const Index target = first_target + i;
  const Index low = blockIdx.y * piece;
  const Index high = smaller(low + piece, n);
  const double* half_squares = s_notes + HALF_SQUARE * s_count + first_source;
  const double* weights = s_notes + WEIGHT * s_count + first_source;
  const double half_square = x_notes[HALF_SQUARE * x_count + target];
  const Index skip = (Index)x_notes[SKIP * x_count + target] - first_source;
  ScaledSum total = {x_notes[TOP * x_count + target], 0.0};

  const double limit = (1 - slack) * half_square + (1 + slack) * (total.top - cut);
  const auto passes = [&](Index j) {
    return own_products[j * source_step] > limit + (1 - slack) * (half_squares[j] - weights[j]);
  };
  Index passed = high - low;
  if (screens) {
    passed = 0;
    for (Index j = low; j < high; ++j) passed += passes(j);
    if (passed > most_alone) return (void)atomicAdd(crowded, 1.0);
  }

  for (Index j = low; passed && j < high; ++j) {
    if (j == skip || (screens && !passes(j))) continue;
    double product = own_products[j * source_step];
    if (screens) {
      product = 0;
      for (Index k = 0; k < columns; ++k)
        product += x[target * columns + k] * s[(first_source + j) * columns + k];
    }
    const double exponent = product - half_squares[j] - half_square + weights[j];
    if (exponent > total.top - cut) total.add(exponent, 1.0);
  }
  pieces[2 * blockIdx.y * m + i] = total.top;
  pieces[(2 * blockIdx.y + 1) * m + i] = total.sum;
}

// `pieces` is (count, 2, m): each piece's top and sum.
__global__ void __launch_bounds__(THREADS) add_pieces(
    const double* pieces, Index count, double* x_notes, Index x_count, Index first_target, Index m) {
  const Index i = thread_index();
  if (i >= m) return;
  double* top = x_notes + TOP * x_count + first_target + i;
  double* sum = x_notes + SUM * x_count + first_target + i;
  ScaledSum total = {*top, *sum};
  for (Index k = 0; k < count; ++k) total.add(pieces[2 * k * m + i], pieces[(2 * k + 1) * m + i]);
  *top = total.top;
  *sum = total.sum;
}
