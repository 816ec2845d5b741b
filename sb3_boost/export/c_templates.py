"""
The fixed parts of an exported C file, for ``string.Template``. ``$p`` is the user's prefix, and ``$P`` its capitals.

Sums and products are in the order of the Python kernels, so that both round alike and ties fall alike.
"""

FILE = """\
/*
 * A policy exported by sb3_boost, in C99. It allocates nothing, keeps no state and calls no library.
 *
 * ${p}_predict writes the greedy action and returns ${P}_OK, or returns an error and writes nothing.
 * The observation is in the env's own units, flattened in this order:
${names}${notes} */
#include <float.h>
#include <math.h>
#include <stdint.h>

#if DBL_MANT_DIG != 53
#error "This policy needs IEEE 754 doubles. Make double 64 bits wide."
#endif
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \\
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "This policy needs IEEE 754 arithmetic. Compile without -ffast-math or any part of it, such as -ffinite-math-only."
#endif

#define ${P}_N_FEATURES ${n_features} /* Numbers in an observation. */
#define ${P}_N_ACTIONS ${n_heads} /* Numbers in an action. */
#define ${P}_N_LEVELS ${n_levels} /* Values that they can take, added up. */

enum {
  ${P}_OK,
  ${P}_BAD_OBSERVATION, /* Not finite, or not a category of its space. */
  ${P}_NO_LEGAL_ACTION
};

typedef ${action_type} ${p}_action;

int ${p}_predict(
    ${parameters});

${tables}${choosing}
int ${p}_predict(
    ${parameters}) {
  double x[${P}_N_FEATURES];
  unsigned char legal[${P}_N_LEVELS];
${reading}  for (int head = 0; head < ${P}_N_ACTIONS; head++) {
    int any = 0;
    for (int32_t level = ${p}_head_starts[head]; level < ${p}_head_starts[head + 1]; level++) any |= legal[level];
    if (!any) return ${P}_NO_LEGAL_ACTION;
  }
  ${p}_choose(x, legal${step}, action);
  return ${P}_OK;
}
"""

MASK_NOTE = " * action_masks has a flag for each value of each number in the action. Those that are not 0 are legal.\n"
STEP_NOTE = " * step is the number of steps taken so far in the episode.\n"

READ = """\
  for (int32_t i = 0; i < ${P}_N_FEATURES; i++) x[i] = observation[${position}];
${rounding}  for (int32_t i = 0; i < ${P}_N_FEATURES; i++) {
    if (!isfinite(x[i])) return ${P}_BAD_OBSERVATION;
  }
  for (int level = 0; level < ${P}_N_LEVELS; level++) legal[level] = 1;
"""

#: The cast to the dtype of the observation's space, by the names of ``rounding_of``. From 2^53 on, every double is whole.
ROUND = {
    "float32": """\
  for (int32_t i = ${first}; i < ${stop}; i++) {
    volatile float rounded = (float)x[i]; /* Without volatile, GCC 12's vectoriser drops the cast. */
    x[i] = rounded;
  }
""",
    "integer": """\
  for (int32_t i = ${first}; i < ${stop}; i++) {
    if (x[i] > -0x1p53 && x[i] < 0x1p53) x[i] = (double)(int64_t)x[i];
  }
""",
}

READ_CATEGORIES = """\
  for (int32_t i = 0; i < ${P}_N_FEATURES; i++) {
    if (${p}_n_categories[i] == 0) continue;
    x[i] -= (double)${p}_first_category[i];
    if (x[i] < 0 || x[i] >= (double)${p}_n_categories[i] || x[i] != (double)(int64_t)x[i]) return ${P}_BAD_OBSERVATION;
  }
"""

READ_MASKS = "  for (int level = 0; level < ${P}_N_LEVELS; level++) legal[level] &= action_masks[level] != 0;\n"
READ_OBSERVED_MASKS = "  for (int level = 0; level < ${P}_N_LEVELS; level++) legal[level] &= x[${first} + level] != 0;\n"

PRODUCT = """
/* volatile keeps a compiler from fusing this with the next addition, which would round differently. */
static double ${p}_product(double a, double b) {
  volatile double product = a * b;
  return product;
}
"""

SPLIT = """
/* A child or a root n is a row of the splits or, if negative, row -1 - n of the leaves. */
typedef struct { double threshold; int32_t feature, children[2]; } ${p}_split;
"""
SPLIT_WITH_SUBSET = SPLIT.replace("children[2]", "children[2], subset")

GOES_RIGHT = """
static int ${p}_goes_right(const ${p}_split *split, double value) { return value > split->threshold; }
"""

GOES_RIGHT_WITH_SUBSET = """
static int ${p}_goes_right(const ${p}_split *split, double value) {
  if (split->subset < 0 || value < 0 || value >= 8.0 * ${P}_SUBSET_BYTES) return value > split->threshold;
  return (${p}_subsets[split->subset * ${P}_SUBSET_BYTES + (int32_t)value / 8] >> ((int32_t)value % 8)) & 1;
}
"""

SUM_TREES = """
static void ${p}_sum_trees(const double x[], int32_t component, double scores[]) {
  for (int level = 0; level < ${P}_N_LEVELS; level++) scores[level] = 0;
  for (int32_t tree = ${p}_groups[component]; tree < ${p}_groups[component + 1]; tree++) {
    int32_t at = ${p}_roots[tree];
    while (at >= 0) {
      const ${p}_split *split = &${p}_splits[at];
      at = split->children[${p}_goes_right(split, x[split->feature])];
    }
    for (int level = 0; level < ${P}_N_LEVELS; level++) scores[level] += ${p}_leaves[(-1 - at) * ${P}_N_LEVELS + level];
  }
}
"""

RANK_BY_SCORE = """
static void ${p}_rank(const double x[], const unsigned char legal[], double merits[]) {
  (void)legal;
  ${p}_sum_trees(x, 0, merits);
}
"""

RANK_BY_MIXTURE = """
/* The weighted sum of the components, each projected on the simplex of legal levels by Michelot's method. */
static void ${p}_rank(const double x[], const unsigned char legal[], double merits[]) {
  double scores[${P}_N_LEVELS];
  for (int level = 0; level < ${P}_N_LEVELS; level++) merits[level] = 0;
  for (int32_t component = 0; component < ${P}_N_COMPONENTS; component++) {
    ${p}_sum_trees(x, component, scores);
    for (int head = 0; head < ${P}_N_ACTIONS; head++) {
      const int32_t first = ${p}_head_starts[head], stop = ${p}_head_starts[head + 1];
      double water = -HUGE_VAL;
      int n_above = -1;
      for (int32_t pass = first; pass < stop; pass++) {
        double total = 0;
        int count = 0;
        for (int32_t level = first; level < stop; level++)
          if (legal[level] && scores[level] > water) total += scores[level], count++;
        if (count == n_above) break;
        water = (total - 1) / count;
        n_above = count;
      }
      for (int32_t level = first; level < stop; level++)
        if (legal[level] && scores[level] > water)
          merits[level] += ${p}_product(${p}_weights[component], scores[level] - water);
    }
  }
}
"""

CHOOSE_PER_HEAD = """
static void ${p}_choose(const double x[], const unsigned char legal[], ${p}_action action[]) {
  double merits[${P}_N_LEVELS];
  ${p}_rank(x, legal, merits);
  for (int head = 0; head < ${P}_N_ACTIONS; head++) {
    double best = -HUGE_VAL;
    int32_t chosen = 0;
    for (int32_t level = ${p}_head_starts[head]; level < ${p}_head_starts[head + 1]; level++)
      if (legal[level] && merits[level] > best) best = merits[level], chosen = level;
    action[head] = ${p}_levels[chosen];
  }
}
"""

ADD_TERM = """
/* Add one feature's share to each value, and return the weights of the next feature. */
static const double *${p}_add_term(double feature, const double *weights, double q[]) {
  for (int choice = 0; choice < ${P}_N_CHOICES; choice++) q[choice] += ${p}_product(feature, weights[choice]);
  return weights + ${P}_N_CHOICES;
}
"""

TABLE = """
static void ${p}_add_terms(const double x[], const double *weights, double q[]) {
  int32_t cell = 0;
  for (int32_t i = 0; i < ${P}_N_FEATURES; i++) cell += (int32_t)(x[i] * ${p}_strides[i]);
  ${p}_add_term(1, weights + cell * ${P}_N_CHOICES, q);
}
"""

SEEN_AS_IT_IS = """
static double ${p}_seen(const double x[], int32_t i) { return x[i]; }
"""

SEEN_NORMALIZED = """
/* What VecNormalize makes of a number. */
static double ${p}_seen(const double x[], int32_t i) {
  const double z = (x[i] - ${p}_mean[i]) / ${p}_std[i], clip = ${p}_clip[0];
  volatile float rounded = (float)(z < -clip ? -clip : z > clip ? clip : z);
  return ${p}_normalized[i] ? rounded : x[i];
}
"""

BASIS = """
static void ${p}_add_terms(const double x[], const double *weights, double q[]) {
  double z[${P}_N_FEATURES];
  for (int32_t i = 0; i < ${P}_N_FEATURES; i++) {
    z[i] = (${p}_seen(x, i) - ${p}_center[i]) / ${p}_scale[i];
    weights = ${p}_add_term(z[i], weights, q);
  }
  weights = ${p}_add_term(${p}_constant[0], weights, q);
  for (int32_t i = 0; i < ${P}_N_INDICATORS; i++)
    weights = ${p}_add_term(${p}_seen(x, ${p}_indicators[2 * i]) == ${p}_indicators[2 * i + 1], weights, q);
  for (int32_t bump = 0; bump < ${P}_N_BUMPS; bump++) {
    double distance = 0;
    for (int32_t i = 0; i < ${P}_N_FEATURES; i++) {
      const double offset = z[i] - ${p}_bump_centers[bump * ${P}_N_FEATURES + i];
      distance += ${p}_product(offset, offset);
    }
    const double root = 1 / (1 + ${p}_product(${p}_bump_sharpness[bump], distance));
    weights = ${p}_add_term((root * root) * (root * root), weights, q);
  }
}
"""

CHOOSE_JOINTLY = """
static void ${p}_choose(const double x[], const unsigned char legal[], unsigned long step, ${p}_action action[]) {
  const int32_t stage = step < ${P}_N_STEPS ? (int32_t)step : ${P}_N_STEPS - 1;
  const int32_t *chosen = ${p}_choices;
  double q[${P}_N_CHOICES] = {0}, best = -HUGE_VAL;
  ${p}_add_terms(x, ${p}_weights + stage * ${P}_N_TERMS * ${P}_N_CHOICES, q);
  for (int32_t choice = 0; choice < ${P}_N_CHOICES; choice++) {
    const int32_t *levels = ${p}_choices + choice * ${P}_N_ACTIONS;
    double value = q[choice] + ${p}_intercepts[stage];
    int allowed = 1;
    if (!(value > -DBL_MAX)) value = -DBL_MAX; /* An overflow leaves the action legal. */
    for (int head = 0; head < ${P}_N_ACTIONS; head++) allowed &= legal[levels[head]];
    if (allowed && value > best) best = value, chosen = levels;
  }
  for (int head = 0; head < ${P}_N_ACTIONS; head++) action[head] = ${p}_levels[chosen[head]];
}
"""
