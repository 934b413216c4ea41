// What the kernels share. `source` in cuda_backend.py defines THREADS and a few other constants,
// then joins this file to one of the .cu files. Nothing is included, so NVRTC needs no headers.
//
// The tests also run this text on a CPU, where warps do not exist. So it uses only
// block barriers, static shared memory and atomicAdd on global memory.

typedef long long Index;

#define INLINE __device__ __forceinline__
// Loops over axes are unrolled, which keeps points in registers, unless there are very many.
#define FOR_AXES(k, count) _Pragma("unroll (D <= 64 ? D : 1)") for (int k = 0; k < (count); ++k)

template <class T> INLINE T larger(T a, T b) { return a > b ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b ? a : b; }

INLINE Index thread_index() { return blockIdx.x * (Index)THREADS + threadIdx.x; }

// Every thread of the block calls this. The first gets all their values, joined two at a time.
template <class Join> INLINE double joined_in_block(double value, Join join) {
  const int SIDE = 16;  // The first few threads each join so many values.
  __shared__ double values[THREADS], parts[THREADS / SIDE];
  values[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x < THREADS / SIDE) {
    for (int i = 1; i < SIDE; ++i) value = join(value, values[i * (THREADS / SIDE) + threadIdx.x]);
    parts[threadIdx.x] = value;
  }
  __syncthreads();
  if (threadIdx.x == 0)
    for (int i = 1; i < THREADS / SIDE; ++i) value = join(value, parts[i]);
  return value;
}

INLINE double minus_infinity() { return __hiloint2double(0xfff00000, 0); }

// Weights have one entry for each row (step 1) or one for all (step 0).
INLINE double weight_of(const double* weights, Index step, Index row) { return weights[row * step]; }

// One instruction, as CuPy compiles with flush-to-zero.
INLINE float power_of_two(float t) { return exp2f(t); }

// Shorter than CUDA's own exp2, which handles cases that cannot arise here.
INLINE double power_of_two(double t) {
  const double coefficients[] = {EXP2_COEFFICIENTS};
  const int terms = sizeof(coefficients) / sizeof(double);
  // Adding this rounds t to a whole number n and leaves n + 1023 in the lowest bits.
  const double magic = 6755399441055744.0 + 1023.0;  // 1.5 times 2^52, and the exponent's bias
  t = larger(t, -1023.0);
  const double rounded = t + magic;
  const double fraction = t - (rounded - magic);
  double result = coefficients[terms - 1];
#pragma unroll
  for (int i = terms - 2; i >= 0; --i) result = result * fraction + coefficients[i];
  // Moved to the exponent's place, those bits are 2^n.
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

// The table of factors, with the names that gpukde/kernels/factors.py explains.
enum { COORDINATE, SQUARE, LENGTH, SCALED };
namespace factor { enum { ARGUMENT, PIECES, TERMS, DECAY, ANCHOR, GAUSS, AXES }; }
namespace piece { enum { LOW, HIGH, ORIGIN, COEFFICIENTS }; }

// The polynomial at a, of whichever of the pieces from `at` on holds a. Outside them it is 0.
INLINE double piecewise(const double* at, int pieces, int terms, double a) {
  double value = 0;
  for (int j = 0; j < pieces; ++j, at += piece::COEFFICIENTS + terms)
    if (at[piece::LOW] <= a && a < at[piece::HIGH])
      for (int i = 0; i < terms; ++i)
        value = value * (a - at[piece::ORIGIN]) + at[piece::COEFFICIENTS + i];
  return value;
}
