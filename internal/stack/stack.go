// Package stack lends values by address without moving them to the heap.
package stack

import "unsafe"

// sink is always nil, which the compiler does not know.
var sink any

// Lend returns v without forcing *v to the heap, which would cost an allocation for each
// value. The borrower must not keep the address. It may keep copies, which hold whatever
// *v points to, so the compiler must think that escapes.
func Lend[T any](v *T) *T {
	if sink != nil {
		sink = *v
	}
	return (*T)(hide(unsafe.Pointer(v)))
}

// hide hides p from escape analysis. The directives keep the stack from moving while
// the address is an integer.
//
//go:nosplit
//go:nocheckptr
//go:norace
func hide(p unsafe.Pointer) unsafe.Pointer {
	address := uintptr(p)
	return *(*unsafe.Pointer)(unsafe.Pointer(&address))
}
