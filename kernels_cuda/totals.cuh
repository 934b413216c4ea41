// The running totals of one target, for each kind of summand in gpukde/backends/base.py.

// The terms in a run and the runs in a stage. Their sum is MOST_ADDITIONS in backends/base.py.
const int RUN_BITS = 4, RUN = 1 << RUN_BITS, RUNS = 8;

// A product of the coordinates of y on these axes.
template <int... AXES> struct Monomial {
  template <class T> static INLINE T times(T factor, const T* y) { return (factor * ... * y[AXES]); }
};

// TERMS is the width of the radial table: 0 for point sums.
template <class T, int D, int TERMS, int RATES, class... MONOMIALS> struct Totals {
  typedef T Real;
  static const int DIMENSIONS = D, COLUMNS = 1 + sizeof...(MONOMIALS), SUMS = RATES * COLUMNS;
  static const bool IS_FLOAT32 = sizeof(T) == sizeof(float);

  T radial[2][TERMS + 1], rates[RATES];
  // Terms are added up in runs, the runs in stages, and the stages in float64. Float64
  // terms need no runs.
  T run[RATES][COLUMNS], stage[RATES][COLUMNS];
  double total[RATES][COLUMNS];
  // The sum of value times q, which only float32 point sums need.
  static const bool SUMS_SQUARES = TERMS == 0 && IS_FLOAT32;
  float square_sum;

  // A point sum's weight is a logarithm, and a pair sum's shift is 0.
  static INLINE double weigh(double weight, double shift) { return weight + shift; }
  static INLINE double no_weight() { return TERMS ? 0 : minus_infinity(); }

  INLINE void start(const double* table, const double* given_rates, double) {
    square_sum = 0;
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
        if (SUMS_SQUARES) square_sum += value * q;
      }
      int c = 0;
      run[r][c] += value;
      ((run[r][++c] += MONOMIALS::times(factor, y)), ...);
    }
  }

  // A whole run of a plain float32 point sum, with its terms already added up.
  //
  // The sum of v log2(1 / v) over the terms is at least that of v q, and is largest when they are
  // equal. A float's bits, over 2^23, are at most 127 more than its logarithm.
  INLINE void add_run(T sum) {
    stage[0][0] += sum;
    square_sum += sum * (RUN_BITS + 127 - __float_as_int(sum) * (1.0f / (1 << 23)));
  }

  INLINE void end_run() {
#pragma unroll
    for (int r = 0; r < RATES; ++r)
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c)
        if (IS_FLOAT32) stage[r][c] += run[r][c], run[r][c] = 0;
  }

  INLINE void end_stage() {
#pragma unroll
    for (int r = 0; r < RATES; ++r)
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) {
        T& latest = IS_FLOAT32 ? stage[r][c] : run[r][c];
        total[r][c] += latest;
        latest = 0;
      }
  }

  // Calls visit(column, total). Each rate has `stride` columns. Monomials come in batches, and
  // this one begins at `offset`.
  template <class Visit> INLINE void for_totals(Index stride, Index offset, Visit visit) const {
#pragma unroll
    for (int r = 0; r < RATES; ++r)
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c)
        if (c || !offset) visit(r * stride + (c ? offset + c : 0), total[r][c]);
  }
};

// The same for a product of factors, from the table that kernels/factors.py describes.
template <int D> struct FactorTotals {
  typedef double Real;
  static const int DIMENSIONS = D, SUMS = 1;
  static const bool SUMS_SQUARES = false;

  const double* table;
  double shift, total;

  static INLINE double weigh(double weight, double) { return weight; }
  static INLINE double no_weight() { return 0; }

  INLINE void start(const double* given_table, const double*, double given_shift) {
    table = given_table;
    shift = given_shift;
    total = 0;
  }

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

  template <class Visit> INLINE void for_totals(Index, Index, Visit visit) const {
    visit(0, total);
  }
};
