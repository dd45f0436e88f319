// Package powercut_test cuts the power of a virtual machine in which three nodes are at
// work, and checks after the next boot that nothing acknowledged is lost.
package powercut_test
