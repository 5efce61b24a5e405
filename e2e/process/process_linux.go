package process

import (
	"os/exec"
	"syscall"
)

// setProcessAttributes makes the kernel kill the child when this process exits, and sets its user and group ID unless
// userID is inheritUserID. The child has its own process group, so it does not receive SIGINT from the terminal and
// keeps running while the parent cleans up.
func setProcessAttributes(cmd *exec.Cmd, userID int) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	if userID != inheritUserID {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(userID), Gid: uint32(userID)}
	}
}
