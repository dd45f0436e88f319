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

func (w *features) chance(x *features) float64 {
	var sum float64
	for i := range w {
		sum += w[i] * x[i]
	}
	return 1 / (1 + math.Exp(-sum))
}

// train takes one gradient step on the log loss.
func (m *model) train(taskType int, x *features, happened bool, rate float64) {
	w := m.weights(taskType)
	miss := -w.chance(x)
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
