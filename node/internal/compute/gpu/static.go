//go:build !nvml

package gpu

import "errors"

const built = false

func openDriver() (driver, error) { return nil, errors.New("this binary was built without NVML") }
