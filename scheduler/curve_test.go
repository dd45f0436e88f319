package scheduler

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func TestRunTimeAgreesWithTheExactLogNormal(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	for range 20_000 {
		spread := minSpread * math.Pow(1000, rng.Float64())
		run := RunTime{Mean: time.Duration(1e6 * math.Pow(1e5, rng.Float64())), Spread: spread}
		z := 12*rng.Float64() - 6
		exact := float64(run.Mean) * math.Exp(spread*(z-spread/2))
		if got := run.Quantile(z); math.Abs(float64(got)-exact) > 1+1e-6*exact && exact < 1e18 {
			t.Fatalf("%+v: quantile %g is %d ns, want %g", run, z, got, exact)
		}
		if got, want := run.Within(time.Duration(exact)), math.Erfc(-z/math.Sqrt2)/2; math.Abs(got-want) > 2e-4 && exact > 1e6 && exact < 1e18 {
			t.Fatalf("%+v: the chance within %g ns is %g, want %g", run, exact, got, want)
		}
	}
}
