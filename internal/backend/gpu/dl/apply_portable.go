//go:build go1.27 || purego || !linux || !amd64 || nogpu

package dl

// Apply is Call for the hot path. No argument may be a Go pointer, and the
// result must be C's int. If args is on the heap already, it allocates nothing.
func (f Func) Apply(args *Args) uintptr { return f.Call(args[:]...) }
