//go:build !linux

package socket

func limitAckWait(uintptr) {}
