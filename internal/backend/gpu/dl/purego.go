//go:build linux && (amd64 || arm64) && !nogpu

package dl

import (
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Supported returns nil if this build can load libraries.
func Supported() error { return nil }

// Open loads a library. A name without a slash is looked for on the loader's path.
func Open(name string) (Lib, error) {
	runtime.LockOSThread() // dlerror has the reason only on the thread that failed
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	return Lib(handle), err
}

// Close unloads a library that has not been used yet.
func (l Lib) Close() { _ = purego.Dlclose(uintptr(l)) }

// Lookup returns the named function, or 0.
func (l Lib) Lookup(name string) Func {
	addr, _ := purego.Dlsym(uintptr(l), name)
	return Func(addr)
}

// Call calls f. As with syscall.Syscall, a Go pointer must be converted to
// uintptr within the argument list.
//
//go:uintptrescapes
func (f Func) Call(args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(uintptr(f), args...)
	return result
}

// File returns the path under which the library that holds f was loaded.
func (f Func) File() string {
	var info struct{ file, base, symbol, addr uintptr }
	dladdr := Lib(purego.RTLD_DEFAULT).Lookup("dladdr")
	dladdr.Call(uintptr(f), uintptr(unsafe.Pointer(&info)))
	return String(info.file)
}

// Setenv sets a variable for the C libraries of this process. Unlike
// os.Setenv, it does not reach the programs that Go starts.
func Setenv(name, value string) {
	setenv := Lib(purego.RTLD_DEFAULT).Lookup("setenv")
	setenv.Call(uintptr(CString(name)), uintptr(CString(value)), 1)
}
