package learner

import (
	"fmt"
	"math"
)

const (
	featureCount = 12
	// maxTypes bounds the task types that get weights of their own.
	maxTypes = 64
	// maxWeight keeps a long run of one label from pushing a model so far that
	// it is slow to come back.
	maxWeight = 8
)

type features [featureCount]float64

// model is an online logistic regression. A task type's weights are those
// shared by all types plus its own, so a rare type profits from the others.
type model struct {
	Shared features   `json:"shared"`
	ByType []features `json:"by_type"`
}

func (m *model) weights(taskType int) features {
	w := m.Shared
	if taskType < len(m.ByType) {
		for i, own := range &m.ByType[taskType] {
			w[i] += own
		}
	}
	return w
}

// chance is that of the event, for a call of this type with these features.
func (m *model) chance(taskType int, x *features) float64 {
	sum := m.Shared.dot(x)
	if taskType < len(m.ByType) {
		sum += m.ByType[taskType].dot(x)
	}
	return logistic(sum)
}

func (w *features) dot(x *features) float64 {
	// Three sums, so that the additions need not wait for each other.
	return (w[0]*x[0] + w[1]*x[1] + w[2]*x[2] + w[3]*x[3]) +
		(w[4]*x[4] + w[5]*x[5] + w[6]*x[6] + w[7]*x[7]) +
		(w[8]*x[8] + w[9]*x[9] + w[10]*x[10] + w[11]*x[11])
}

// The logistic function is tabulated from -logisticReach to logisticReach.
const logisticReach, logisticSteps = 12, 256

var logisticTable = func() (table [logisticSteps + 1]float64) {
	for i := range table {
		table[i] = 1 / (1 + math.Exp(logisticReach*(1-2*float64(i)/logisticSteps)))
	}
	return table
}()

// logistic is 1/(1 + exp(-x)) to about four decimal places, and never 0 or 1.
func logistic(x float64) float64 {
	position := (x + logisticReach) * (logisticSteps / (2.0 * logisticReach))
	if !(position > 0) {
		position = 0
	} else if position >= logisticSteps {
		position = logisticSteps - 1
	}
	i := int(position)
	return logisticTable[i] + (position-float64(i))*(logisticTable[i+1]-logisticTable[i])
}

// train takes one gradient step on the log loss.
func (m *model) train(taskType int, x *features, happened bool, rate float64) {
	miss := -m.chance(taskType, x)
	if happened {
		miss++
	}
	m.Shared.step(x, rate*miss)
	if taskType < maxTypes {
		for len(m.ByType) <= taskType {
			m.ByType = append(m.ByType, features{})
		}
		m.ByType[taskType].step(x, rate*miss)
	}
}

func (w *features) step(x *features, size float64) {
	for i := range w {
		w[i] = min(max(w[i]+size*x[i], -maxWeight), maxWeight)
	}
}

func (m *model) check() error {
	if len(m.ByType) > maxTypes {
		return fmt.Errorf("it has weights for over %d task types", maxTypes)
	}
	if m.Shared == (features{}) {
		return fmt.Errorf("it lacks the %q weights", "shared")
	}
	for _, w := range append([]features{m.Shared}, m.ByType...) {
		for _, v := range w {
			if math.Abs(v) > maxWeight {
				return fmt.Errorf("weight %g is beyond ±%d", v, maxWeight)
			}
		}
	}
	return nil
}
