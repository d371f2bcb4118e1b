//go:build !linux || !(amd64 || arm64) || nogpu

package dl

import "errors"

// Supported returns nil if this build can load libraries.
func Supported() error {
	return errors.New("this build has no GPU support, which needs Linux on amd64 or arm64 and no nogpu tag")
}

// Open always fails in this build, so no Lib or Func exists.
func Open(string) (Lib, error) { return 0, Supported() }

// Close does nothing in this build.
func (Lib) Close() {}

// Lookup finds nothing in this build.
func (Lib) Lookup(string) Func { return 0 }

// Call cannot be reached in this build.
func (Func) Call(...uintptr) uintptr { panic(Supported()) }

// File returns "" in this build.
func (Func) File() string { return "" }

// Setenv does nothing in this build, which loads no C library.
func Setenv(string, string) {}
