"""
The fixed parts of an exported C file, for ``string.Template``. ``$p`` is the user's prefix, and ``$P`` its capitals.
``$real`` is ``double`` or ``float``. No literal may be a double.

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

${width_check}#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \\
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
  ${real} x[${P}_N_FEATURES];
${reading}  ${p}_choose(x${legal}${step}, action);
  return ${P}_OK;
}
"""

WIDTH_CHECK = {
    "double": """\
#if DBL_MANT_DIG != 53
#error "This policy needs 64-bit doubles. Export it with precision='float32'."
#endif
""",
    "float": """\
#if FLT_MANT_DIG != 24
#error "This policy needs IEEE 754 floats."
#endif
""",
}

MASK_NOTE = " * action_masks has a flag for each value of each number in the action. Those that are not 0 are legal.\n"
STEP_NOTE = " * step is the number of steps taken so far in the episode.\n"

READ = """\
  for (int32_t i = 0; i < ${P}_N_FEATURES; i++) x[i] = observation[${position}];
${rounding}  for (int32_t i = 0; i < ${P}_N_FEATURES; i++) {
    if (!isfinite(x[i])) return ${P}_BAD_OBSERVATION;
  }
"""

ALL_LEGAL = """\
  unsigned char legal[${P}_N_LEVELS];
  for (int level = 0; level < ${P}_N_LEVELS; level++) legal[level] = 1;
"""

CHECK_MASKS = """\
  for (int head = 0; head < ${P}_N_ACTIONS; head++) {
    int any = 0;
    for (int32_t level = ${p}_head_starts[head]; level < ${p}_head_starts[head + 1]; level++) any |= legal[level];
    if (!any) return ${P}_NO_LEGAL_ACTION;
  }
"""

#: The cast to the dtype of the observation's space, by the names of ``rounding_of``.
ROUND = {
    "float32": """\
  for (int32_t i = ${first}; i < ${stop}; i++) {
    volatile float rounded = (float)x[i]; /* Without volatile, GCC 12's vectoriser drops the cast. */
    x[i] = rounded;
  }
""",
    "integer": """\
  for (int32_t i = ${first}; i < ${stop}; i++) {
    if (x[i] > -${all_whole} && x[i] < ${all_whole}) x[i] = (${real})(${whole})x[i];
  }
""",
}

READ_CATEGORIES = """\
  for (int32_t i = 0; i < ${P}_N_FEATURES; i++) {
    if (${p}_n_categories[i] == 0) continue;
    x[i] -= (${real})${p}_first_category[i];
    if (x[i] < 0 || x[i] >= (${real})${p}_n_categories[i] || x[i] != (${real})(${whole})x[i]) return ${P}_BAD_OBSERVATION;
  }
"""

READ_MASKS = "  for (int level = 0; level < ${P}_N_LEVELS; level++) legal[level] &= action_masks[level] != 0;\n"
READ_OBSERVED_MASKS = "  for (int level = 0; level < ${P}_N_LEVELS; level++) legal[level] &= x[${first} + level] != 0;\n"

PRODUCT = """
/* volatile keeps a compiler from fusing this with the next addition, which would round differently. */
static ${real} ${p}_product(${real} a, ${real} b) {
  volatile ${real} product = a * b;
  return product;
}
"""

SPLIT = """
/* A child or a root n is a row of the splits or, if negative, row -1 - n of the leaves. */
typedef struct { ${real} threshold; ${feature_type} feature; ${child_type} children[2]; } ${p}_split;
"""
SPLIT_WITH_SUBSET = SPLIT.replace("children[2];", "children[2]; int32_t subset;")

GOES_RIGHT = """
static int ${p}_goes_right(const ${p}_split *split, ${real} value) { return value > split->threshold; }
"""

GOES_RIGHT_WITH_SUBSET = """
static int ${p}_goes_right(const ${p}_split *split, ${real} value) {
  if (split->subset < 0 || value < 0 || value >= (${real})8 * ${P}_SUBSET_BYTES) return value > split->threshold;
  return (${p}_subsets[split->subset * ${P}_SUBSET_BYTES + (int32_t)value / 8] >> ((int32_t)value % 8)) & 1;
}
"""

FIND_LEAF = """
static int32_t ${p}_leaf(const ${real} x[], int32_t tree) {
  int32_t at = ${p}_roots[tree];
  while (at >= 0) {
    const ${p}_split *split = &${p}_splits[at];
    at = split->children[${p}_goes_right(split, x[split->feature])];
  }
  return -1 - at;
}
"""

CHOOSE_LEAF = """
static void ${p}_choose(const ${real} x[], ${p}_action action[]) {
  const int32_t leaf = ${p}_leaf(x, 0);
  for (int head = 0; head < ${P}_N_ACTIONS; head++) action[head] = ${p}_leaves[leaf * ${P}_N_ACTIONS + head];
}
"""

SUM_TREES = """
/* The sum is exact, in units of ${P}_SCORE_UNIT. */
static void ${p}_sum_trees(const ${real} x[], int32_t component, ${p}_score sums[]) {
  for (int level = 0; level < ${P}_N_LEVELS; level++) sums[level] = 0;
  for (int32_t tree = ${p}_groups[component]; tree < ${p}_groups[component + 1]; tree++) {
    const int32_t leaf = ${p}_leaf(x, tree);
    for (int level = 0; level < ${P}_N_LEVELS; level++) sums[level] += ${p}_leaves[leaf * ${P}_N_LEVELS + level];
  }
}
"""

CHOOSE_REAL = """
static void ${p}_choose(const ${real} x[], ${p}_action action[]) {
  ${p}_score sums[${P}_N_ACTIONS];
  ${p}_sum_trees(x, 0, sums);
  for (int head = 0; head < ${P}_N_ACTIONS; head++) {
    const ${real} mean = (${real})sums[head] * ${P}_SCORE_UNIT;
    const ${real} value = ${p}_centre[head] + ${p}_product(${p}_half_range[head], mean);
    action[head] = (${p}_action)(value > ${p}_high[head] ? ${p}_high[head] : value > ${p}_low[head] ? value : ${p}_low[head]);
  }
}
"""

RANK_BY_SCORE = """
typedef ${p}_score ${p}_merit;

static void ${p}_rank(const ${real} x[], const unsigned char legal[], ${p}_merit merits[]) {
  (void)legal;
  ${p}_sum_trees(x, 0, merits);
}
"""

RANK_BY_MIXTURE = """
typedef ${real} ${p}_merit;

/* The weighted sum of the components, each projected on the simplex of legal levels by Michelot's method. */
static void ${p}_rank(const ${real} x[], const unsigned char legal[], ${p}_merit merits[]) {
  ${p}_score sums[${P}_N_LEVELS];
  ${real} scores[${P}_N_LEVELS];
  for (int level = 0; level < ${P}_N_LEVELS; level++) merits[level] = 0;
  for (int32_t component = 0; component < ${P}_N_COMPONENTS; component++) {
    ${p}_sum_trees(x, component, sums);
    for (int level = 0; level < ${P}_N_LEVELS; level++) scores[level] = (${real})sums[level] * ${P}_SCORE_UNIT;
    for (int head = 0; head < ${P}_N_ACTIONS; head++) {
      const int32_t first = ${p}_head_starts[head], stop = ${p}_head_starts[head + 1];
      ${real} water = -INFINITY;
      int n_above = -1;
      for (int32_t pass = first; pass < stop; pass++) {
        ${real} total = 0;
        int count = 0;
        for (int32_t level = first; level < stop; level++)
          if (legal[level] && scores[level] > water) total += scores[level], count++;
        if (count == n_above) break;
        water = (total - 1) / (${real})count;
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
static void ${p}_choose(const ${real} x[], const unsigned char legal[], ${p}_action action[]) {
  ${p}_merit merits[${P}_N_LEVELS];
  ${p}_rank(x, legal, merits);
  for (int head = 0; head < ${P}_N_ACTIONS; head++) {
    int32_t chosen = ${p}_head_starts[head];
    for (int32_t level = chosen + 1; level < ${p}_head_starts[head + 1]; level++)
      if (legal[level] && (!legal[chosen] || merits[level] > merits[chosen])) chosen = level;
    action[head] = ${p}_levels[chosen];
  }
}
"""

ADD_TERM = """
/* Add one feature's share to each value, and return the weights of the next feature. */
static const ${real} *${p}_add_term(${real} feature, const ${real} *weights, ${real} q[]) {
  for (int choice = 0; choice < ${P}_N_CHOICES; choice++) q[choice] += ${p}_product(feature, weights[choice]);
  return weights + ${P}_N_CHOICES;
}
"""

TABLE = """
static void ${p}_add_terms(const ${real} x[], const ${real} *weights, ${real} q[]) {
  int32_t cell = 0;
  for (int32_t i = 0; i < ${P}_N_FEATURES; i++) cell += (int32_t)x[i] * (int32_t)${p}_strides[i];
  ${p}_add_term(1, weights + cell * ${P}_N_CHOICES, q);
}
"""

SEEN_AS_IT_IS = """
static ${real} ${p}_seen(const ${real} x[], int32_t i) { return x[i]; }
"""

SEEN_NORMALIZED = """
/* What VecNormalize makes of a number. */
static ${real} ${p}_seen(const ${real} x[], int32_t i) {
  const ${real} z = (x[i] - ${p}_mean[i]) / ${p}_std[i], clip = ${p}_clip[0];
  volatile float rounded = (float)(z < -clip ? -clip : z > clip ? clip : z);
  return ${p}_normalized[i] ? rounded : x[i];
}
"""

BASIS = """
static void ${p}_add_terms(const ${real} x[], const ${real} *weights, ${real} q[]) {
  ${real} z[${P}_N_FEATURES];
  for (int32_t i = 0; i < ${P}_N_FEATURES; i++) {
    z[i] = (${p}_seen(x, i) - ${p}_center[i]) / ${p}_scale[i];
    weights = ${p}_add_term(z[i], weights, q);
  }
  weights = ${p}_add_term(${p}_constant[0], weights, q);
  for (int32_t i = 0; i < ${P}_N_INDICATORS; i++)
    weights = ${p}_add_term(${p}_seen(x, ${p}_indicators[2 * i]) == (${real})${p}_indicators[2 * i + 1], weights, q);
  for (int32_t bump = 0; bump < ${P}_N_BUMPS; bump++) {
    ${real} distance = 0;
    for (int32_t i = 0; i < ${P}_N_FEATURES; i++) {
      const ${real} offset = z[i] - ${p}_bump_centers[bump * ${P}_N_FEATURES + i];
      distance += ${p}_product(offset, offset);
    }
    const ${real} root = 1 / (1 + ${p}_product(${p}_bump_sharpness[bump], distance));
    weights = ${p}_add_term((root * root) * (root * root), weights, q);
  }
}
"""

CHOOSE_JOINTLY = """
static void ${p}_choose(const ${real} x[], const unsigned char legal[], unsigned long step, ${p}_action action[]) {
  const int32_t stage = step < ${P}_N_STEPS ? (int32_t)step : ${P}_N_STEPS - 1;
  int32_t chosen = 0;
  ${real} q[${P}_N_CHOICES] = {0}, best = -INFINITY;
  ${p}_add_terms(x, ${p}_weights + stage * ${P}_N_TERMS * ${P}_N_CHOICES, q);
  for (int32_t choice = 0; choice < ${P}_N_CHOICES; choice++) {
    ${real} value = q[choice] + ${p}_intercepts[stage];
    int allowed = 1;
    if (!(value > -${REAL_MAX})) value = -${REAL_MAX}; /* An overflow leaves the action legal. */
    for (int head = 0; head < ${P}_N_ACTIONS; head++) allowed &= legal[${p}_choices[choice * ${P}_N_ACTIONS + head]];
    if (allowed && value > best) best = value, chosen = choice;
  }
  for (int head = 0; head < ${P}_N_ACTIONS; head++) action[head] = ${p}_levels[${p}_choices[chosen * ${P}_N_ACTIONS + head]];
}
"""
