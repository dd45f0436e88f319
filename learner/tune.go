package learner

import (
	"os"
	"strconv"
)

func tune(name string, v float64) float64 {
	if f, err := strconv.ParseFloat(os.Getenv("T_"+name), 64); err == nil {
		return f
	}
	return v
}
