#include "Activations.h"

#include <cmath>
#include <numbers>

namespace sb::kernels {
namespace {
struct Format {
  int bits, fractionBits;
  /// Of the Taylor polynomial of expm1.
  int degree;
  /// ln 2 in this format, and what that leaves out.
  double ln2, ln2Rest;
  /// Below this argument, exp is not a normal number for long.
  double lowest;
};

/// exp(t) = scale * (1 + rest)
struct Exponential {
  Expr scale, rest;
};
} // namespace

static const Format &getFormat(Expr of) {
  static constexpr Format single = {32,
                                    23,
                                    7,
                                    std::numbers::ln2_v<float>,
                                    std::numbers::ln2 -
                                        std::numbers::ln2_v<float>,
                                    -87};
  static constexpr Format twice = {
      64, 52, 13, std::numbers::ln2, 0x1.abc9e3b39803fp-56, -708};
  return getElementType(of).isF32() ? single : twice;
}

static Expr toBits(Expr number) {
  return bitcast(number,
                 number.code->builder.getIntegerType(getFormat(number).bits));
}

static Expr getSignBit(Expr like) {
  return toBits(like.code->materialize(-0.0, like.value.getType()));
}

/// -|z|, without `math.absf`, which is a call of libdevice on a GPU.
static Expr makeNegative(Expr z) {
  return bitcast(toBits(z) | getSignBit(z), getElementType(z));
}

/// For `lowest` <= t <= 0, or NaN.
static Exponential exponentiate(Expr t) {
  const Format &format = getFormat(t);
  // Adding this rounds to an integer and leaves it in the low bits, where the
  // exponent's bias is already added.
  double rounder = std::ldexp(1.5, format.fractionBits) +
                   (std::ldexp(1, format.bits - format.fractionBits - 2) - 1);
  Expr shifted = fma(t, std::numbers::log2e, rounder);
  Expr n = shifted - rounder;
  Expr r = fma(n, -format.ln2Rest, fma(n, -format.ln2, t));

  double factorial = 1;
  for (int k = 2; k <= format.degree; ++k)
    factorial *= k;
  Expr series = 1 / factorial;
  for (int k = format.degree; k > 2; --k) {
    factorial /= k;
    series = fma(series, r, 1 / factorial);
  }
  Expr scale =
      bitcast(toBits(shifted) << format.fractionBits, getElementType(t));
  return {scale, fma(r * r, series, r)};
}

static Activation computeTanh(Expr z, int derivatives) {
  // Far below this, the result has already rounded to 1.
  constexpr double saturated = -40;
  Expr t = makeNegative(z) * 2;
  auto [scale, rest] = exponentiate(select(t < saturated, saturated, t));
  Expr expm1 = fma(scale, rest, scale - 1);
  Expr magnitude = (0 - expm1) / (expm1 + 2);
  Activation result = {bitcast(toBits(magnitude) | (toBits(z) & getSignBit(z)),
                               getElementType(z))};
  if (derivatives > 0)
    result.slope = fma(magnitude * -1, magnitude, 1);
  if (derivatives > 1)
    result.curvature = result.value * -2 * result.slope;
  return result;
}

static Activation computeSilu(Expr z, int derivatives) {
  double lowest = getFormat(z).lowest;
  Expr t = makeNegative(z);
  Expr vanishes = t < lowest;
  auto [scale, rest] = exponentiate(select(vanishes, lowest, t));
  Expr small = select(vanishes, 0, fma(scale, rest, scale));
  Expr upper = 1 / (small + 1);
  Expr lower = small * upper;
  Expr negative = z < 0;
  Expr sigmoid = select(negative, lower, upper);
  Activation result = {z * sigmoid};
  if (derivatives == 0)
    return result;
  Expr complement = select(negative, upper, lower);
  result.slope = sigmoid * fma(z, complement, 1);
  if (derivatives > 1) {
    Expr spread = upper * lower;
    result.curvature = spread * fma(z, complement - sigmoid, 2);
  }
  return result;
}

Activation activate(StringRef function, Expr argument, int derivatives) {
  return function == "tanh" ? computeTanh(argument, derivatives)
                            : computeSilu(argument, derivatives);
}

} // namespace sb::kernels
