package gpuqueue

// Fit makes room for calls of so many task types, which must be no fewer than before.
func (q *Queue) Fit(types int) {
	q.onGPU = append(q.onGPU, make([]estimate, types-len(q.onGPU))...)
	q.onCPU = append(q.onCPU, make([]estimate, types-len(q.onCPU))...)
}
