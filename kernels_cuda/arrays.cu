// Passes over plain arrays, for which CuPy's own would take many launches or a single block.
// gpukde/backends/base.py defines what they compute.

// A block for each run of rows. The matrix need not be triangular. NaN is passed on.
__global__ void bounds(const double* rows, Index n, Index d, const double* origin,
                       const double* matrix, Index run, double* out) {
  const auto highest = [](double a, double b) { return a > b || a != a ? a : b; };
  const Index first = blockIdx.x * run, last = smaller(first + run, n);
  for (Index k = 0; k < d; ++k) {
    double minus_low = minus_infinity(), high = minus_infinity();
    for (Index row = first + threadIdx.x; row < last; row += THREADS) {
      double y = 0;
      for (Index j = 0; j < d; ++j)
        if (matrix[k * d + j] != 0) y += matrix[k * d + j] * (rows[row * d + j] - origin[j]);
      minus_low = highest(minus_low, -y);
      high = highest(high, y);
    }
    minus_low = joined_in_block(minus_low, highest);
    high = joined_in_block(high, highest);
    if (threadIdx.x == 0) {
      out[2 * d * blockIdx.x + k] = -minus_low;
      out[2 * d * blockIdx.x + d + k] = high;
    }
  }
}

// A thread for each node of a spectrum, which is `lines` by `length` complex amplitudes or real
// powers. Each line keeps its first few nodes, and those go to the rows from starts[line] on.
__global__ void powers(const double* spectrum, Index is_complex, Index lines, Index length, Index d,
                       const Index* starts, const double* line_frequencies,
                       const double* line_factors, const double* frequencies,
                       const double* factors, double* rows, double* out) {
  const Index node = thread_index(), line = node / length, place = node % length;
  if (line >= lines || starts[line] + place >= starts[line + 1]) return;
  const Index row = starts[line] + place;
  for (Index k = 0; k < d - 1; ++k) rows[row * d + k] = line_frequencies[line * d + k];
  rows[row * d + d - 1] = frequencies[place];
  const double* entry = spectrum + (is_complex ? 2 * node : node);
  const double power = is_complex ? entry[0] * entry[0] + entry[1] * entry[1] : entry[0];
  out[row] = power * line_factors[line] * factors[place];
}

// In a real array's spectrum, the first and last planes along the last axis are their own conjugate
// mirror images. cuFFT's inverse is undefined unless they are. NumPy's takes the mean of each plane
// and its image, and so does this: a thread for each line, and a row of blocks for each plane.
__global__ void make_hermitian(double* spectrum, Index height, Index width, Index length) {
  const Index line = thread_index(), place = blockIdx.y * (length - 1);
  if (line >= height * width) return;
  const Index image = (height - line / width) % height * width + (width - line % width) % width;
  if (image < line) return;  // The other thread of the two does both.
  double* own = spectrum + 2 * (line * length + place);
  double* other = spectrum + 2 * (image * length + place);
  const double real = (own[0] + other[0]) / 2, imaginary = (own[1] - other[1]) / 2;
  own[0] = other[0] = real;
  own[1] = imaginary;
  other[1] = -imaginary;
}
