// What the kernels share. The backend defines THREADS, PASSENGER and EXP2_COEFFICIENTS, then
// joins this file to one of the .cu files. Nothing is included, so NVRTC needs no headers.
//
// The tests also run this text on a CPU, where warps do not exist. So it uses only
// block barriers, static shared memory and atomicAdd on global memory.

typedef long long Index;

#define INLINE __device__ __forceinline__
// Loops over axes are unrolled, which keeps points in registers, unless there are very many.
#define FOR_AXES(k, count) _Pragma("unroll (D <= 16 ? D : 1)") for (int k = 0; k < (count); ++k)

template <class T> INLINE T larger(T a, T b) { return a > b ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b ? a : b; }

INLINE Index thread_index() { return blockIdx.x * (Index)THREADS + threadIdx.x; }

// Weights have one entry for each row (step 1) or one for all (step 0).
INLINE double weight_of(const double* weights, Index step, Index row) { return weights[row * step]; }

// One instruction, as CuPy compiles with flush-to-zero.
INLINE float power_of_two(float t) { return exp2f(t); }

// Shorter than CUDA's own exp2, which handles cases that cannot arise here.
INLINE double power_of_two(double t) {
  const double coefficients[] = {EXP2_COEFFICIENTS};
  const int terms = sizeof(coefficients) / sizeof(double);
  // Adding this rounds t to a whole number n and leaves n + 1023 in the lowest bits.
  const double magic = 6755399441055744.0 + 1023.0;
  t = larger(t, -1023.0);
  const double rounded = t + magic;
  const double fraction = t - (rounded - magic);
  double result = coefficients[terms - 1];
#pragma unroll
  for (int i = terms - 2; i >= 0; --i) result = result * fraction + coefficients[i];
  return result * __hiloint2double((int)((unsigned)__double2loint(rounded) << 20), 0);
}

// y = matrix (row - origin). Subtracting first keeps the digits that matter.
template <int D, bool TRIANGULAR>
INLINE void transform(const double* row, const double* origin, const double* matrix, double* y) {
  double centred[D];
  FOR_AXES(k, D) centred[k] = row[k] - origin[k];
  FOR_AXES(k, D) {
    y[k] = 0;
    FOR_AXES(j, D) if (!TRIANGULAR || j <= k) y[k] += matrix[k * D + j] * centred[j];
  }
}

// The arguments and the pieces of a factor, from the table that kernels/factors.py describes.
enum { COORDINATE, SQUARE, LENGTH, SCALED };

INLINE double piecewise(const double* at, int pieces, int terms, double a) {
  double value = 0;
  for (int piece = 0; piece < pieces; ++piece, at += 3 + terms)
    if (at[0] <= a && a < at[1])
      for (int i = 0; i < terms; ++i) value = value * (a - at[2]) + at[3 + i];
  return value;
}
