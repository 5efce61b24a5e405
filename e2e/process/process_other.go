//go:build !linux

package process

import "os/exec"

// setProcessAttributes does nothing, because only Linux has a parent-death signal. The child stays in this process
// group, so it receives SIGINT from the terminal.
func setProcessAttributes(*exec.Cmd, int) {}
