package cli

import (
	"os"
	"strings"
	"unsafe"
)

// Every user, and so every function, can read a process's arguments in /proc.
func init() { conceal(os.Args, "--admin-token") }

// conceal blanks a flag's value in the memory that the kernel shows, which is what
// the strings of os.Args point to, and leaves a copy in its place in args.
func conceal(args []string, flag string) {
	for i, arg := range args {
		value, joined := strings.CutPrefix(arg, flag+"=")
		if !joined && (i == 0 || args[i-1] != flag) {
			continue
		}
		args[i] = strings.Clone(arg)
		shown := unsafe.Slice(unsafe.StringData(value), len(value))
		for j := range shown {
			shown[j] = '*'
		}
	}
}
