//go:build !linux

package integration

import "syscall"

// Only Linux can tie a process to its parent.
func diesWithTest() *syscall.SysProcAttr { return nil }
