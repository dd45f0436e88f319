package scheduler

import "math"

// A decision needs a logarithm, a power and a normal distribution for each place.
// Tables give them several times faster than package math does.
var (
	log2Curve   = tabulate(1, 2, math.Log2)
	exp2Curve   = tabulate(0, 1, math.Exp2)
	normalCurve = tabulate(-certainZ, certainZ, func(z float64) float64 { return math.Erfc(-z/math.Sqrt2) / 2 })
)

// certainZ is the number of deviations beyond which a chance counts as 0 or 1.
const certainZ = 5

const curveSteps = 256

// curve holds a function's values at the ends of equal steps.
type curve [curveSteps + 1]float64

func tabulate(from, to float64, f func(float64) float64) (c curve) {
	for i := range c {
		c[i] = f(from + (to-from)*float64(i)/curveSteps)
	}
	return c
}

// at interpolates at a position that is at least 0 and below curveSteps.
func (c *curve) at(position float64) float64 {
	whole := int(position)
	i := whole & (curveSteps - 1)
	return c[i] + (position-float64(whole))*(c[i+1]-c[i])
}

const mantissaBits, exponentBias = 52, 1023

// log2 takes a positive x, and is within 3e-6 of the truth.
func log2(x float64) float64 {
	bits := int64(math.Float64bits(x))
	mantissa := float64(bits&(1<<mantissaBits-1)) * (1.0 * curveSteps / (1 << mantissaBits))
	return float64(bits>>mantissaBits-exponentBias) + log2Curve.at(mantissa)
}

// exp2 is within a millionth of the truth, for an x within ±1,000.
func exp2(x float64) float64 {
	biased := x + exponentBias
	exponent := int64(biased)
	return math.Float64frombits(uint64(exponent)<<mantissaBits) * exp2Curve.at((biased-float64(exponent))*curveSteps)
}

// normal is the standard normal distribution function, to within 5e-5.
func normal(z float64) float64 {
	position := (z + certainZ) * (curveSteps / (2.0 * certainZ))
	switch {
	case position >= curveSteps:
		return 1
	case position > 0:
		return normalCurve.at(position)
	}
	return 0
}
