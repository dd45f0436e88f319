package scheduler

type sharing struct{}
