package integration

import "syscall"

// diesWithTest covers a test binary that times out or is killed, and so cleans nothing up.
func diesWithTest() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
