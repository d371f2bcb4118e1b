//go:build !linux || !amd64 || nogpu || purego

package dl

// Apply is Call for the hot path: for arguments among which is no Go pointer, and
// a result that is C's int. If they are on the heap already, it allocates nothing.
func (f Func) Apply(args *Args) uintptr { return f.Call(args[:]...) }
