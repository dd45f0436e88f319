package jobmodel

import (
	"fmt"
	"math"
)

// Model is the shape of a task's slowdown as its memory shrinks.
type Model uint8

// A task with NoModel is never elastic. One with Null loses nothing by it.
const (
	NoModel Model = iota
	Null
	Step
	SquareRoot
	Power1
	Power2
	Sawtooth
	SparkWC
)

// ModelNames is indexed by Model.
var ModelNames = []string{"NONE", "NULL", "STEP", "SQUAREROOT", "POWER1", "POWER2", "SAWTOOTH", "SPARKWC"}

// MaxBump bounds Penalty.IB.
const MaxBump = 1000

// UsesBump reports whether the model needs an initial bump.
func (m Model) UsesBump() bool { return m == Step || m == Sawtooth || m == SparkWC }

// Penalty is a model with its initial bump: the slowdown just below the ideal size.
type Penalty struct {
	Model Model
	IB    float64
}

// Check reports a bump that the model needs and lacks.
func (p Penalty) Check() error {
	if p.Model.UsesBump() && !(p.IB >= 1 && p.IB <= MaxBump) {
		return fmt.Errorf("the %s penalty needs an initial bump from 1 to %d", ModelNames[p.Model], MaxBump)
	}
	return nil
}

// Runtime is how long a task of the given duration runs with mb in place of ideal.
func (p Penalty) Runtime(ideal, mb, duration int64) int64 {
	return int64(min(p.stretch(ideal, mb, float64(duration)), endOfTime))
}

// Slowdown is the factor by which mb in place of ideal stretches a task.
func (p Penalty) Slowdown(ideal, mb int64) float64 { return p.stretch(ideal, mb, 1) }

func (p Penalty) stretch(ideal, mb int64, d float64) float64 {
	if mb >= ideal {
		return d
	}
	q := float64(ideal) / float64(mb)
	switch p.Model {
	case Step:
		return p.IB * d
	case SquareRoot:
		return math.Sqrt(q) * d
	case Power1:
		return q * d
	case Power2:
		return q * q * d
	case Sawtooth, SparkWC:
		table := &sawtoothTable
		if p.Model == SparkWC {
			table = &sparkTable
		}
		// The conversion forbids a fused multiply-add, which would round differently on some CPUs.
		return float64(table[100*mb/ideal]*(d*(p.IB-1))) + d
	}
	return d
}
